//! Brings tables of an earlier format up to this one.
//!
//! Each change only adds, so processes of the last release go on beside those of this one. A change
//! has been made if its probe runs. So any number of processes can migrate at once, and after a crash.

use counter_core::{
    Error, ErrorKind,
    commit::{Failure, Step},
};

use crate::{
    dialect::Dialect,
    guarded::function,
    link::{Link, rows},
    tables::{Names, consumers, marks, meta::FORMAT, pending, reservations},
};

type Changes = fn(&Dialect, &Names) -> Vec<Change>;

/// Each format after the first, with the changes that lead to it.
const STEPS: [(i64, Changes); FORMAT as usize - 1] = [(2, to_format_2)];

/// Each column may be NULL, so no database rewrites its table for it.
fn to_format_2(dialect: &Dialect, names: &Names) -> Vec<Change> {
    let (int, long_text) = (dialect.definitions.int, dialect.definitions.long_text);
    let columns = [
        ("writers", "origin", long_text),
        ("writers", "flushes_asked", int),
        ("writers", "flushes_done", int),
        ("values", "joint_writes", int),
        ("writers", "tag", int),
        ("values", "set_ms", int),
        ("meta", "writers_forgotten_ms", int),
        ("meta", "removals_forgotten_ms", int),
        ("writers", "declined", int),
        ("holds", "drawn", int),
        ("values", "charged", int),
    ];
    let columns = columns.map(|(table, column, kind)| add_column(&names.of(table), column, kind));
    let mut script = String::new();
    for table in [
        reservations::TABLE,
        consumers::TABLE,
        marks::TABLE,
        pending::TABLE,
    ] {
        script += &(table.definition)(dialect, names);
        // Another account than the application's may run the migration.
        if let Some(copy) = dialect.definitions.copy_rights {
            script += &(copy(&names.of("values"), &names.of(table.suffix)) + ";\n");
        }
    }
    // The script can be run again, and its last table shows that it has been run to its end.
    let tables = Change {
        probe: format!("SELECT t.seq FROM {} t WHERE 1 = 0", names.of("pending")),
        statement: script.trim_end_matches(['\n', ';']).to_owned(),
    };
    columns.into_iter().chain([tables]).collect()
}

struct Change {
    /// Fails until the change has been made.
    probe: String,
    statement: String,
}

fn add_column(table: &str, column: &str, kind: &str) -> Change {
    Change {
        probe: format!("SELECT t.{column} FROM {table} t WHERE 1 = 0"),
        statement: format!("ALTER TABLE {table} ADD COLUMN {column} {kind}"),
    }
}

fn record_format(names: &Names) -> String {
    format!(
        "UPDATE {} SET format = {FORMAT} WHERE id = 1 AND format < {FORMAT}",
        names.of("meta")
    )
}

async fn is_made(link: &mut dyn Link, change: &Change) -> Step<bool> {
    match rows::<()>(link, &change.probe, &[]).await {
        Ok(_) => Ok(true),
        Err(Failure::Rejected(_)) => Ok(false),
        Err(failure) => Err(failure),
    }
}

async fn missing(link: &mut dyn Link, names: &Names, format: i64) -> Step<Vec<Change>> {
    let mut missing = Vec::new();
    for (next, changes) in STEPS {
        for change in changes(link.dialect(), names) {
            if next > format && !is_made(link, &change).await? {
                missing.push(change);
            }
        }
    }
    Ok(missing)
}

/// The script that an operator can run in our place, on tables of this format.
pub(crate) async fn script(link: &mut dyn Link, names: &Names, format: i64) -> Step<String> {
    let statements = missing(link, names, format)
        .await?
        .into_iter()
        .map(|it| it.statement);
    let statements = statements.chain((format < FORMAT).then(|| record_format(names)));
    let function = function::is_missing(link, names)
        .await?
        .then(|| function::definitions(names));
    Ok(statements.map(|it| it + ";\n").chain(function).collect())
}

pub(crate) async fn run(
    link: &mut dyn Link,
    names: &Names,
    format: i64,
    is_allowed: bool,
) -> Step<()> {
    let refused = |why: &str| {
        let message = format!(
            "the counter tables need an upgrade to format {FORMAT}, {why}; run `counter migrate` \
             with an account that may alter them, or the SQL that `counter migrate --dry-run` prints"
        );
        Failure::Rejected(Error::new(ErrorKind::Unsupported, message))
    };
    for change in missing(link, names, format).await? {
        if !is_allowed {
            return Err(refused("and the setting `migrate` is off"));
        }
        match briefly(link, &change.statement).await {
            Err(Failure::Rejected(error)) if !is_made(link, &change).await? => {
                return Err(refused(&format!("which failed: {}", error.message())));
            }
            Ok(()) | Err(Failure::Rejected(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    if is_allowed && let Err(Failure::Lost(error)) = briefly(link, &record_format(names)).await {
        return Err(Failure::Lost(error));
    }
    // The tables are whole even if the meta row was locked; a later opening records the format.
    Ok(())
}

async fn briefly(link: &mut dyn Link, statement: &str) -> Step<()> {
    let script = format!("{}{statement}", link.dialect().definitions.briefly);
    link.execute(&script.into()).await.map(drop)
}

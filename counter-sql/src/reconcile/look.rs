//! Reads the query's rows and the counters side by side, sorted by id, in one statement.

use counter_core::{
    Error, Key, MinorUnits, Result,
    commit::{Failure, Step},
};

use super::differences::{Difference, Differences, OTHER_WRITES};
use crate::{
    Recount,
    link::{Link, for_each, rows},
    pool::Pool,
    recount::{Argument, Scope},
    scan::last_id,
    tables::Layout,
    wire::{Cell, Parameter},
};

/// An id, a true value, the row's kind, and a counter's value, version and other writes.
type Side = (String, String, i64, i64, u64, i64);

/// What a row of the statement is: a counter, or a row of the query with an id of some type.
const COUNTER: i64 = 0;
const TEXT_ID: i64 = 1;
const OTHER_ID: i64 = 2;
const BYTES_ID: i64 = 3;
const NULL_ID: i64 = 4;

pub(super) async fn take(pool: &Pool, recount: &Recount) -> Step<Differences> {
    let mut session = pool.long_snapshot(recount.deadline).await?;
    let (link, layout) = (&mut session.link, pool.layout());
    check_period(link, layout, recount).await?;
    let parameters = Vec::from_iter(recount.arguments.iter().map(|argument| match argument {
        Argument::Integer(number) => Parameter::One(Cell::Int(*number)),
        Argument::Text(text) => Parameter::One(Cell::Text(text)),
    }));
    let mut merger = Merger {
        scope: &recount.scope,
        differences: Differences::new(),
        current: None,
    };
    let (sql, mut wrong_row) = (statement(layout, recount), None);
    let visit = |record| {
        let taken = merger
            .take(record)
            .inspect_err(|it| wrong_row = Some(it.clone()));
        taken.map_err(Failure::Rejected)
    };
    match for_each(link, &sql, &parameters, visit).await {
        Ok(()) => merger
            .finish()
            .map(|()| merger.differences)
            .map_err(Failure::Rejected),
        Err(failure @ (Failure::Rejected(_) | Failure::Overflow)) => {
            Err(Failure::Rejected(wrong_row.unwrap_or_else(|| {
                let (columns, why) = (columns(&recount.scope), failure.into_error());
                Error::invalid(format!(
                    "the recount's query, which must give ({columns}), failed: {}",
                    why.message()
                ))
            })))
        }
        Err(failure) => Err(failure),
    }
}

/// Rows without a period would be taken for all-time counts, of a name that has never had any.
async fn check_period(link: &mut dyn Link, layout: &Layout, recount: &Recount) -> Step<()> {
    let Scope::Selection(selection) = &recount.scope else {
        return Ok(());
    };
    let (name, period, _) = selection.parts();
    if !period.is_empty() || recount.is_all_time {
        return Ok(());
    }
    let sql = format!(
        "SELECT period FROM {} WHERE name = {} AND created_ms IS NOT NULL ORDER BY period LIMIT 1",
        layout.names.of("values"),
        layout.dialect.literal(name)
    );
    match rows::<String>(link, &sql, &[]).await?.pop().as_deref() {
        None | Some("") => Ok(()),
        Some(period) => Err(Failure::Rejected(Error::invalid(format!(
            "every counter of {name:?} is in a period, such as {period:?}, and a row could stand for any of \
             them; name the period, or ask for all-time counters (`--all-time`, `Recount::all_time`)"
        )))),
    }
}

fn columns(scope: &Scope) -> &'static str {
    match scope {
        Scope::Key(_) => "true_value",
        Scope::Selection(_) => "counter_id, true_value",
    }
}

/// True values come as text, because a cast to an integer would round. Our own texts are literals,
/// because the parameters are the application's.
fn statement(layout: &Layout, recount: &Recount) -> String {
    let (dialect, [meta, values]) = (layout.dialect, layout.tables(["meta", "values"]));
    let (literal, empty, ids) = (
        |text| dialect.literal(text),
        dialect.empty_text,
        &dialect.recounts,
    );
    let (text, id, order) = (ids.text, (ids.id_as_text)(), ids.as_bytes);
    let last;
    let ((name, period, first), last, id, kind) = match &recount.scope {
        Scope::Key(key) => (
            key.parts(),
            key.id(),
            literal(key.id()),
            TEXT_ID.to_string(),
        ),
        Scope::Selection(selection) => {
            last = last_id(selection.parts().2);
            let kind = format!(
                "CASE WHEN counter_id IS NULL THEN {NULL_ID} WHEN {} THEN {BYTES_ID} WHEN {} THEN {TEXT_ID} ELSE {OTHER_ID} END",
                ids.id_is_bytes, ids.id_is_text
            );
            (
                selection.parts(),
                &*last,
                format!("COALESCE({id}, {empty})"),
                kind,
            )
        }
    };
    format!(
        "WITH counter_recount ({}) AS (\n{}\n) \
         SELECT {id}, COALESCE(CAST(true_value AS {text}), '0'), {kind}, 0, \
         (SELECT version_floor FROM {meta} WHERE id = 1), -1 FROM counter_recount \
         UNION ALL SELECT t.id, {empty}, {COUNTER}, t.value, t.version, {OTHER_WRITES} FROM {values} t \
         WHERE t.name = {} AND t.period = {} AND t.id >= {} AND t.id <= {} ORDER BY 1 {order}",
        columns(&recount.scope),
        recount.query.trim().trim_end_matches(';'),
        literal(name),
        literal(period),
        literal(first),
        literal(last),
    )
}

/// Puts each counter together with its row, which come one after the other in either order.
struct Merger<'a> {
    scope: &'a Scope,
    differences: Differences,
    current: Option<Difference>,
}

fn wrong(what: String) -> Error {
    Error::invalid(format!("the recount's query gives {what}"))
}

impl Merger<'_> {
    fn take(&mut self, (id, text, kind, value, version, other_writes): Side) -> Result<()> {
        let key = self.key(&id, kind)?;
        if self
            .current
            .as_ref()
            .is_some_and(|it| it.key != key.encoded())
        {
            self.finish()?;
        }
        let current = self.current.get_or_insert_with(|| Difference {
            key: key.encoded().to_owned(),
            value,
            true_value: 0,
            has_row: false,
            version,
            other_writes,
        });
        if kind == COUNTER {
            (current.value, current.version, current.other_writes) = (value, version, other_writes);
            return Ok(());
        }
        if std::mem::replace(&mut current.has_row, true) {
            return Err(wrong(format!("more than one row for {key}")));
        }
        let whole = MinorUnits::new(0)?.parse(&text);
        current.true_value =
            whole.map_err(|_| wrong(format!("{text:?} for {key}, which is no 64-bit integer")))?;
        Ok(())
    }

    fn key(&self, id: &str, kind: i64) -> Result<Key> {
        let selection = match self.scope {
            Scope::Key(key) => return Ok(key.clone()),
            Scope::Selection(selection) => selection,
        };
        let is_fraction = id.parse::<f64>().is_ok() && id.contains(['.', 'e', 'E']);
        match kind {
            NULL_ID => {
                return Err(wrong(
                    "a NULL id, which stands for no counter; leave those rows out".into(),
                ));
            }
            BYTES_ID => {
                return Err(wrong(
                    "ids of bytes; encode them as the application does".into(),
                ));
            }
            OTHER_ID if is_fraction => {
                return Err(wrong(format!(
                    "the id {id}, a number that can be written in several ways; cast it to an integer or to text"
                )));
            }
            _ => {}
        }
        let (name, period, prefix) = selection.parts();
        let key = Key::from_parts(name, period, id);
        let key = key.map_err(|error| wrong(format!("a bad id: {}", error.message())))?;
        match selection.contains(&key) {
            true => Ok(key),
            false => Err(wrong(format!(
                "the id {id:?}, without the prefix {prefix:?}"
            ))),
        }
    }

    fn finish(&mut self) -> Result<()> {
        let different = self.current.take().filter(|it| it.missing() != 0);
        different
            .iter()
            .try_for_each(|it| self.differences.push(it))
    }
}

//! What decides whether a journal may be applied to this store.

use std::time::Duration;

use counter_core::{
    Key,
    commit::Step,
    settle::{Standing, WriterId},
};

use crate::{
    link::row,
    pool::Pool,
    statement::{KEY, KEY_INPUTS, Statement, key_with},
};

pub(crate) async fn standing(
    pool: &Pool,
    writer: WriterId,
    keys: &[Key],
    opened: Duration,
) -> Step<Standing> {
    let (layout, mut session) = (pool.layout(), pool.lease().await?);
    let (dialect, [meta, values, writers]) =
        (layout.dialect, layout.tables(["meta", "values", "writers"]));
    let sql = format!(
        "SELECT {}, {}, m.writers_forgotten_ms, COALESCE(m.removals_forgotten_ms, -1), \
         w.retired, w.seen_ms \
         FROM {meta} m LEFT JOIN {writers} w ON w.id = {} WHERE m.id = 1",
        dialect.file,
        dialect.now,
        writer.get().cast_signed()
    );
    let (file, now, forgotten, swept, retired, seen): (
        _,
        _,
        Option<i64>,
        i64,
        Option<i64>,
        Option<i64>,
    ) = row(&mut session.link, &sql).await?;
    let time = |milliseconds: i64| milliseconds.try_into().ok().map(Duration::from_millis);

    let mut standing = Standing::default();
    standing.place = place(pool, file);
    standing.now = time(now).unwrap_or_default();
    standing.forgotten_until = forgotten.and_then(time).filter(|_| retired.is_none());
    standing.token_retention = Some(layout.token_retention);
    if retired != Some(0) {
        // A retired writer was last seen at its retirement.
        let since = seen.unwrap_or(opened.as_millis() as i64);
        // A removal whose row has been swept may be that of any counter which is absent or newer.
        let or_swept = match swept >= since {
            true => format!("OR COALESCE(t.created_ms, {since}) >= {since}"),
            false => String::new(),
        };
        let set_since = Statement::for_many(dialect, &KEY_INPUTS, |given| {
            let (rows, join) = (
                given.rows().unwrap_or_default(),
                (dialect.joins.left)(&values, "t", &given.matches(&KEY)),
            );
            format!(
                "SELECT {} FROM {rows} {join} WHERE t.set_ms >= {since} {or_swept}",
                given.list(3)
            )
        });
        let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [])));
        standing.overwritten = set_since.run(&mut session.link, &cells).await?;
    }
    Ok(standing)
}

/// It leaves out the account and the options, which may change while the data stays the same.
fn place(pool: &Pool, file: Option<String>) -> String {
    let (address, meta) = (pool.address(), pool.layout().names.of("meta"));
    if let Some(file) = file {
        return format!("{file} ({meta})");
    }
    let mut hosts = Vec::from_iter(address.hosts.iter().map(ToString::to_string));
    hosts.sort_unstable();
    hosts.extend(address.postgres.host_address.map(|it| it.to_string()));
    let database = address.database.as_ref().or(address.user.as_ref());
    format!(
        "{}/{} ({meta})",
        hosts.join(","),
        database.map_or("", String::as_str)
    )
}

//! What an operator asks about a whole store.

use counter_core::{
    Period, ReservationStats, Selection, StoreId,
    commit::{Session, Step},
};

use crate::{
    failures::malformed,
    link::{Link, row},
    pool::Pool,
    reservations,
    scan::last_id,
    statement::{KEY_INPUTS, Statement},
    tables::{Layout, members},
    wire::Cell,
};

const SILENT_MS: u32 = 10 * 60 * 1000;

/// A store's identity and sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SqlStatus {
    /// The version of the tables' format.
    pub format: u64,
    /// The identity that caches and journals are tied to.
    pub store_id: StoreId,
    /// Counters that have a value.
    pub counters: u64,
    /// Rows of absent counters, which maintenance deletes.
    pub tombstones: u64,
    /// Members, with those that maintenance has yet to delete.
    pub members: u64,
    /// Tokens, likewise.
    pub tokens: u64,
    /// Write-behind writers that have neither closed nor been retired.
    pub writers: u64,
    /// Those of them not heard from for ten minutes: cut off or dead.
    pub silent_writers: u64,
    /// Reservations that are open, or that ended by expiry.
    pub reservations: ReservationStats,
    /// Adds that callers' transactions have recorded, and that are not yet folded.
    pub pending: u64,
}

/// The first `limit` names and periods after `after` that have counters.
pub(crate) async fn selections(
    pool: &Pool,
    only: Option<&str>,
    after: Option<&Selection>,
    limit: usize,
) -> Step<Vec<Selection>> {
    let (mut session, mut found) = (pool.snapshot().await?, Vec::new());
    while found.len() < limit
        && let Some(next) = next_selection(
            &mut session.link,
            pool.layout(),
            only,
            found.last().or(after),
        )
        .await?
    {
        found.push(next);
    }
    session.rollback().await.map(|()| found)
}

async fn next_selection(
    link: &mut dyn Link,
    layout: &Layout,
    only: Option<&str>,
    last: Option<&Selection>,
) -> Step<Option<Selection>> {
    // Each search is one step down the primary key: its comparisons, its order and its cells.
    let searches = match last.map(Selection::parts) {
        None => vec![(
            &["name >="][..],
            "name, period",
            vec![only.unwrap_or_default()],
        )],
        Some((name, period, _)) => vec![
            // With the name in its order too, MariaDB would sort all the later rows at each step.
            (&["name =", "period >"][..], "period", vec![name, period]),
            (&["name >"], "name, period", vec![name]),
        ],
    };
    let mut found = None;
    for (comparisons, order, texts) in searches {
        let first = Statement::<(String, String)>::for_one(
            layout.dialect,
            &KEY_INPUTS[..2],
            |given| {
                let compare = |(comparison, cell)| format!("{comparison} {cell} AND ");
                let condition =
                    String::from_iter(comparisons.iter().zip(given.cells::<2>()).map(compare));
                let values = layout.names.of("values");
                format!(
                    "SELECT name, period FROM {values} WHERE {condition}(created_ms IS NOT NULL OR held > 0) ORDER BY {order} LIMIT 1"
                )
            },
        );
        let cells = [0, 1].map(|index| Cell::Text(texts.get(index).unwrap_or(&"")));
        if found.is_none() {
            found = first.run_once(link, &cells).await?.pop();
        }
    }
    let wanted = found.filter(|(name, _)| only.is_none_or(|it| it == name));
    wanted.map(selection).transpose()
}

fn selection((name, period): (String, String)) -> Step<Selection> {
    let all = Selection::new(name);
    match &*period {
        "" => Ok(all),
        label => Ok(all.in_period(&Period::new(label).map_err(|_| malformed("period"))?)),
    }
}

pub(crate) async fn has_members(pool: &Pool, selection: &Selection) -> Step<bool> {
    let ([name, period, id], layout) = (KEY_INPUTS, pool.layout());
    let any_member = Statement::<i64>::for_one(layout.dialect, &[name, period, id, id], |given| {
        let ([name, period, first, last], [members, values]) =
            (given.cells(), layout.tables(["members", "values"]));
        format!(
            "SELECT m.generation FROM {members} m JOIN {values} t ON {} \
             WHERE m.name = {name} AND m.period = {period} AND m.id >= {first} AND m.id <= {last} LIMIT 1",
            members::COUNTS
        )
    });
    let (name, period, prefix) = selection.parts();
    let last = last_id(prefix);
    let cells = [name, period, prefix, &last].map(Cell::Text);
    let mut session = pool.snapshot().await?;
    let found = any_member.run_once(&mut session.link, &cells).await?;
    session.rollback().await.map(|()| !found.is_empty())
}

pub(crate) async fn status(pool: &Pool) -> Step<SqlStatus> {
    let (layout, mut session) = (pool.layout(), pool.snapshot().await?);
    let [meta, values, members, tokens, writers] =
        layout.tables(["meta", "values", "members", "tokens", "writers"]);
    let sql = format!("SELECT COUNT(created_ms), COUNT(*) FROM {values}");
    let (counters, rows): (u64, u64) = row(&mut session.link, &sql).await?;
    let live = format!("SELECT COUNT(*) FROM {writers} WHERE retired = 0");
    let sql = format!(
        "SELECT format, (SELECT COUNT(*) FROM {members}), (SELECT COUNT(*) FROM {tokens}), \
         ({live}), ({live} AND seen_ms < {} - {SILENT_MS}) FROM {meta}",
        layout.dialect.now
    );
    let (format, members, tokens, writers, silent_writers) = row(&mut session.link, &sql).await?;
    let reservations = reservations::count(&mut session.link, layout).await?;
    let sql = format!("SELECT COUNT(*) FROM {}", layout.names.of("pending"));
    let pending = match layout.is_migrated {
        true => row(&mut session.link, &sql).await?,
        false => 0,
    };
    session.rollback().await?;
    Ok(SqlStatus {
        reservations,
        pending,
        format,
        store_id: layout.id,
        counters,
        tombstones: rows - counters,
        members,
        tokens,
        writers,
        silent_writers,
    })
}

//! Sums and distinct members over several periods, each by one statement.

use counter_core::{
    Error, Span, Total, VisitTotals,
    commit::{Failure, LONGEST_SEARCH, Session, Step},
};

use crate::{
    dialect::Dialect,
    failures::malformed,
    link::{for_each, row, rows},
    pool::Pool,
    scan::last_id,
    tables::members,
};

pub(crate) async fn next_name(pool: &Pool, after: &str) -> Step<Option<String>> {
    let (values, after) = (
        pool.layout().names.of("values"),
        pool.layout().dialect.literal(after),
    );
    let sql = format!(
        "SELECT name FROM {values} WHERE name > {after} AND created_ms IS NOT NULL ORDER BY name LIMIT 1"
    );
    let mut session = pool.snapshot().await?;
    let name = rows(&mut session.link, &sql, &[]).await?.pop();
    session.rollback().await.map(|()| name)
}

/// The condition that the counter `t` has the span's name and one of its periods. They are literals,
/// because a server chooses its plan by how many rows they select.
fn is_in(dialect: &Dialect, span: &Span) -> String {
    let literal = |text: &str| match text
        .bytes()
        .all(|it| it.is_ascii_alphanumeric() || b"-+:_".contains(&it))
    {
        true => format!("'{text}'"),
        false => dialect.literal(text),
    };
    let (name, periods, _) = span.parts();
    let periods = Vec::from_iter(periods.iter().map(|it| literal(it.as_str()))).join(", ");
    format!("t.name = {} AND t.period IN ({periods})", literal(name))
}

pub(crate) async fn totals(
    pool: &Pool,
    span: &Span,
    top: Option<usize>,
    visit: VisitTotals<'_>,
) -> Step<()> {
    let (dialect, values) = (pool.layout().dialect, pool.layout().names.of("values"));
    let has_prefix = match span.parts().2 {
        "" => String::new(),
        prefix => format!(
            "AND t.id >= {} AND t.id <= {}",
            dialect.literal(prefix),
            dialect.literal(&last_id(prefix))
        ),
    };
    let (order, limit) = top.map_or(("id", String::new()), |count| {
        ("total DESC, id", format!("LIMIT {count}"))
    });
    // The sum comes as text, because a cast to an integer would saturate on MySQL.
    let sql = format!(
        "SELECT id, CAST(total AS {}) FROM (SELECT t.id, SUM(t.value) AS total FROM {values} t \
         WHERE {} {has_prefix} AND t.created_ms IS NOT NULL GROUP BY t.id ORDER BY {order} {limit}) sums \
         ORDER BY {}",
        dialect.recounts.text,
        is_in(dialect, span),
        order.replace("total", "sums.total")
    );
    let take = |(id, sum): (String, String)| {
        let total = Total::new(id, sum.parse().map_err(|_| malformed("sum"))?);
        total.and_then(&mut *visit).map_err(Failure::Rejected)
    };
    let mut session = pool.long_snapshot(LONGEST_SEARCH).await?;
    for_each(&mut session.link, &sql, &[], take)
        .await
        .map_err(|failure| {
            // SQLite sums in 64 bits.
            failure.map(|error| match error.message() {
                "integer overflow" => Error::invalid("a sum would overflow a 64-bit integer"),
                _ => error,
            })
        })?;
    pool.end_long_snapshot(session).await
}

pub(crate) async fn distinct(pool: &Pool, span: &Span, id: &str) -> Step<u64> {
    let (dialect, [members, values]) = (
        pool.layout().dialect,
        pool.layout().tables(["members", "values"]),
    );
    let sql = format!(
        "SELECT COUNT(DISTINCT m.member_id) FROM {values} t JOIN {members} m ON {} WHERE {} AND t.id = {}",
        members::COUNTS,
        is_in(dialect, span),
        dialect.literal(id)
    );
    let mut session = pool.long_snapshot(LONGEST_SEARCH).await?;
    let count = row(&mut session.link, &sql).await?;
    pool.end_long_snapshot(session).await.map(|()| count)
}

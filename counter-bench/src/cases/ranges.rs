//! The top ten of 30 days of 100,000 ids, against a `GROUP BY` on a table of the application's own.

use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use counter_check::servers::unique_prefix;
use counter_store::{Calendar, Span};
use sqlx::AssertSqlSafe;

use crate::{
    bench::{Bench, Database},
    comparison::{Case, Rounds, alternate},
    hand_written::Pool,
    load::Tally,
    on_pool,
};

/// The tables have two more days, before the range.
const DAYS: usize = 30;

pub fn cases() -> Vec<Case> {
    let case = |db| {
        let run = async move |bench: &Bench| tops(bench, db).await;
        Case::new(format!("top-range/{db}"), "GROUP BY", 0.67, run)
    };
    Database::ALL.map(case).into()
}

async fn tops(bench: &Bench, db: Database) -> Result<Rounds> {
    let (url, prefix) = (bench.database(db)?, unique_prefix());
    let ours = counter_store::Config::new(&url)
        .table_prefix(&prefix)
        .open()
        .await?;
    let pool = Pool::connect(db, &url).await?;
    let days = Calendar::utc().last_days(DAYS + 2, SystemTime::now())?;
    fill(&pool, db, &prefix, &days).await?;

    let (span, first, last) = (Span::new("views", &days[2..]), &days[2], &days[DAYS + 1]);
    let integer = if db == Database::Mariadb {
        "SIGNED"
    } else {
        "BIGINT"
    };
    let query = format!(
        "SELECT CAST(SUM(value) AS {integer}) AS total, id FROM {prefix}daily \
         WHERE day BETWEEN '{first}' AND '{last}' GROUP BY id ORDER BY total DESC, id LIMIT 10"
    );
    let by_hand = async || -> Result<Vec<i64>> {
        let query = AssertSqlSafe(query.clone());
        Ok(on_pool!(&pool, pool => sqlx::query_scalar(query).fetch_all(pool).await?))
    };
    let (expected, once) = (by_hand().await?, |start: Instant| Tally {
        operations: 1,
        elapsed: start.elapsed(),
    });
    let rounds = alternate(
        bench,
        async |_| {
            let start = Instant::now();
            let top = ours.top_over(&span, 10).await?;
            ensure!(
                top.iter().map(|it| it.value()).eq(expected.clone()),
                "the two tops differ"
            );
            Ok(once(start))
        },
        async |_| {
            let start = Instant::now();
            by_hand().await.map(|_| once(start))
        },
    );
    rounds.await
}

/// Both tables are filled by SQL, which takes far less time than counting would.
async fn fill(
    pool: &Pool,
    db: Database,
    prefix: &str,
    days: &[counter_store::Period],
) -> Result<()> {
    let (text, options, id, analyze) = match db {
        Database::Sqlite => ("TEXT", "WITHOUT ROWID", "'post:' || n", "ANALYZE"),
        Database::Postgres => (
            "text COLLATE \"C\"",
            "WITH (fillfactor = 50)",
            "'post:' || n",
            "VACUUM ANALYZE",
        ),
        Database::Mariadb => ("VARBINARY(255)", "", "CONCAT('post:', n)", "ANALYZE TABLE"),
    };
    let columns = format!("day {text}, id {text}, value BIGINT NOT NULL, PRIMARY KEY (day, id)");
    pool.execute(format!("CREATE TABLE {prefix}daily ({columns}) {options}"))
        .await?;
    let digits = Vec::from_iter((0..10).map(|it| format!("SELECT {it} AS d"))).join(" UNION ALL ");
    let places = Vec::from_iter((0..5).map(|it| format!("({digits}) p{it}"))).join(", ");
    let numbers = format!(
        "SELECT p0.d + 10 * p1.d + 100 * p2.d + 1000 * p3.d + 10000 * p4.d AS n FROM {places}"
    );
    for (index, day) in days.iter().enumerate() {
        let rows = format!(
            "SELECT '{day}', {id}, (n * 7919 + {index} * n) % 1009 FROM ({numbers}) numbers ORDER BY 2"
        );
        pool.execute(format!("INSERT INTO {prefix}daily {rows}"))
            .await?;
        pool.execute(format!(
            "INSERT INTO {prefix}values (name, period, id, value, version, generation, created_ms, updated_ms) \
             SELECT 'views', day, id, value, 1, 0, 1, 1 FROM {prefix}daily WHERE day = '{day}'"
        ))
        .await?;
    }
    for table in ["daily", "values"] {
        pool.execute(format!("{analyze} {prefix}{table}")).await?;
    }
    Ok(())
}

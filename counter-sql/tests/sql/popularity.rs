//! The view, the index, and the manual's queries on them.

use counter_core::{Batch, Counters, ErrorKind, Key, Order, Scan, Selection};
use counter_sql::SqlStore;
use sqlx::{AssertSqlSafe, Connection, Row};

use crate::databases::{Database, Place, eventually, on_databases};

on_databases!([
    the_view_shows_what_exists_and_reads_only_plain_integers,
    the_manuals_queries_run_and_use_the_indexes,
    top_and_its_next_pages_use_the_index,
    the_printed_statements_are_all_that_is_needed,
] on sqlite, postgres, mysql);

mod building {
    use super::writes_go_on_during_a_build_and_a_failed_one_is_made_anew;
    super::on_databases!([writes_go_on_during_a_build_and_a_failed_one_is_made_anew] on postgres);
}

const POSTS: i64 = 5_000;
const AWKWARD: &str = "a'\"\\\n\t%$1? 计数😀";

/// The rows of a statement, with a space between their columns. `@` is the table prefix.
async fn ask(place: &Place, sql: &str) -> Vec<String> {
    let sql = sqlx::raw_sql(AssertSqlSafe(sql.replace('@', &place.prefix)));
    macro_rules! on {
        ($connection:ty) => {{
            let mut link = <$connection>::connect(&place.direct).await.unwrap();
            let rows = sql.fetch_all(&mut link).await.unwrap();
            Vec::from_iter(rows.iter().map(|row| {
                let cell = |at| {
                    row.get_unchecked::<Option<String>, _>(at)
                        .unwrap_or("NULL".into())
                };
                Vec::from_iter((0..row.len()).map(cell)).join(" ")
            }))
        }};
    }
    match place.database {
        Database::Sqlite => on!(sqlx::SqliteConnection),
        Database::Postgres => on!(sqlx::PgConnection),
        Database::Mysql => on!(sqlx::MySqlConnection),
    }
}

async fn plan(place: &Place, query: &str) -> String {
    let explain = match place.database {
        Database::Sqlite => "EXPLAIN QUERY PLAN",
        _ => "EXPLAIN",
    };
    ask(place, &format!("{explain} {query}")).await.join("\n")
}

fn sorts(plan: &str) -> bool {
    (["TEMP B-TREE", "Sort", "filesort"].iter()).any(|it| plan.contains(it))
}

fn reads_a_whole_table(plan: &str) -> bool {
    let is_whole = |line: &str| {
        ["SCAN ", "Seq Scan", " ALL "].iter().any(|it| line.contains(it))
            // So MySQL says that it looks each row up by an index of another collation.
            && !line.contains("Range checked for each record")
    };
    plan.lines().any(is_whole)
}

/// Each of the ids below `POSTS` gets its remainder by 1,000, so every value is tied five ways.
async fn fill(counters: &Counters, name: &str, id: impl Fn(i64) -> String) {
    for first in (0..POSTS).step_by(1_000) {
        let add = |all: Batch, it| all.add(&Key::new(name, id(it)).unwrap(), it % 1_000);
        let batch = (first..first + 1_000).fold(Batch::new(), add);
        assert!(counters.apply(batch).await.unwrap().is_applied());
    }
}

/// A server does this by itself after a while. SQLite never does, and must do without.
async fn analyze(place: &Place, tables: &str) {
    match place.database {
        Database::Sqlite => {}
        Database::Postgres => drop(ask(place, &format!("ANALYZE {tables}")).await),
        Database::Mysql => drop(ask(place, &format!("ANALYZE TABLE {tables}")).await),
    }
}

async fn the_view_shows_what_exists_and_reads_only_plain_integers(place: Place) {
    let (store, counters) = place.open().await;
    let integers = [
        "0",
        "7",
        "-7",
        "9223372036854775807",
        "-9223372036854775808",
    ];
    let others = [
        "007",
        "+7",
        "-0",
        "7 ",
        " 7",
        "7\n",
        "7.0",
        "7e1",
        "9223372036854775808",
        "x",
        "٧",
    ];
    for id in integers.iter().chain(&others).chain(&["8"]) {
        counters.add(&Key::new("n", id).unwrap(), 0).await.unwrap();
    }
    counters.remove(&Key::new("n", 8).unwrap()).await.unwrap();
    store.create_view().await.unwrap();
    store.create_view().await.unwrap();

    let mut expected = Vec::from_iter(integers.map(|id| format!("n  {id} 0 {id} {id}")));
    expected.extend(others.map(|id| format!("n  {id} 0 NULL {id}")));
    expected.sort_unstable();
    // A cast that only warns in a SELECT fails here.
    ask(&place, "CREATE TABLE @copy AS SELECT * FROM @counts").await;
    let mut rows = ask(&place, "SELECT * FROM @copy").await;
    rows.sort_unstable();
    assert_eq!(rows, expected);

    place.open().await;
    store.drop_view().await.unwrap();
    store.drop_view().await.unwrap();
    ask(
        &place,
        "CREATE TABLE @counts (free INT); DROP TABLE @values",
    )
    .await;
}

/// The manual's statements that are marked for every database, or for this one.
fn manual(place: &Place) -> Vec<String> {
    let database = match place.database {
        Database::Sqlite => "SQLite",
        Database::Postgres => "PostgreSQL",
        Database::Mysql => "MySQL",
    };
    let blocks = include_str!("../../../docs/popularity.md")
        .split("```sql\n")
        .skip(1);
    let statements = blocks.flat_map(|it| it.split_once("```").unwrap().0.split_terminator(";\n"));
    let in_place = |sql: &str| {
        let (comment, sql) = sql.trim().split_once('\n').unwrap();
        let sql = ["counter_", "posts", "tags"]
            .iter()
            .fold(sql.to_owned(), |sql, table| {
                sql.replace(
                    &format!(" {table}"),
                    &format!(" @{}", table.replace("counter_", "")),
                )
            });
        comment.contains(database).then_some(sql)
    };
    statements.filter_map(in_place).collect()
}

async fn the_manuals_queries_run_and_use_the_indexes(place: Place) {
    let (store, counters) = place.open().await;
    let collation = match place.database {
        Database::Mysql => "COLLATE utf8mb4_unicode_ci",
        _ => "",
    };
    let rows = |text: &str| {
        Vec::from_iter((0..POSTS).map(|id| text.replace('#', &id.to_string()))).join(", ")
    };
    let tables = format!(
        "CREATE TABLE @posts (id BIGINT PRIMARY KEY, title TEXT); INSERT INTO @posts VALUES {}; \
         CREATE TABLE @tags (slug VARCHAR(50) {collation} PRIMARY KEY, title TEXT); INSERT INTO @tags VALUES {}; \
         DELETE FROM @posts WHERE id = 2999",
        rows("(#, 'post#')"),
        rows("('t#', 'tag#')")
    );
    ask(&place, &tables).await;
    fill(&counters, "likes", |id| id.to_string()).await;
    fill(&counters, "follows", |id| format!("t{id}")).await;
    for removed in [1_999, POSTS - 2] {
        let key = Key::new("likes", removed).unwrap();
        counters.remove(&key).await.unwrap();
    }
    store.create_view().await.unwrap();
    analyze(&place, "@values, @posts, @tags").await;

    let [by_likes, next_page, by_follows, newest] = <[_; 4]>::try_from(manual(&place)).unwrap();
    assert!(sorts(&plan(&place, &by_likes).await));
    store.create_index("likes").await.unwrap();
    store.create_index("follows").await.unwrap();
    analyze(&place, "@values").await;
    for (query, first) in [
        (
            by_likes,
            ["3999 post3999 999", "4999 post4999 999", "999 post999 999"],
        ),
        (
            next_page,
            ["4017 post4017 17", "1016 post1016 16", "16 post16 16"],
        ),
        (
            by_follows,
            [
                "t1999 tag1999 999",
                "t2999 tag2999 999",
                "t3999 tag3999 999",
            ],
        ),
    ] {
        let (rows, plan) = (ask(&place, &query).await, plan(&place, &query).await);
        assert_eq!((rows.len(), &rows[..3]), (50, &first.map(String::from)[..]));
        assert!(plan.contains("top") && !sorts(&plan), "{query}\n{plan}");
        assert!(!reads_a_whole_table(&plan), "{query}\n{plan}");
    }
    let (rows, plan) = (ask(&place, &newest).await, plan(&place, &newest).await);
    assert_eq!(rows[..2], ["4999 post4999 999", "4998 post4998 0"]);
    let by_key = ["AND id=?", "values_pkey", " eq_ref "];
    assert!(
        by_key.iter().any(|it| plan.contains(it)) && !sorts(&plan),
        "{plan}"
    );
}

async fn sorts_for_top(
    place: &Place,
    store: &SqlStore,
    name: &str,
    after: Option<(i64, &str)>,
) -> bool {
    let after = after.map(|(value, id)| (value, id.to_owned()));
    let scan = Scan::new(&Selection::new(name), Order::ValueDescending { after }, 50);
    sorts(&plan(place, &store.protocol_top_statement(&scan.unwrap())).await)
}

async fn top_and_its_next_pages_use_the_index(place: Place) {
    let (store, counters) = place.open().await;
    fill(&counters, AWKWARD, |id| format!("{AWKWARD}{id}")).await;
    analyze(&place, "@values").await;
    let (all, middle) = (Selection::new(AWKWARD), Some((500, AWKWARD)));
    let unindexed = counters.top(&all, 10_000).await.unwrap();
    assert_eq!(unindexed.len(), POSTS as usize);
    assert!(sorts_for_top(&place, &store, AWKWARD, None).await);

    store.create_index(AWKWARD).await.unwrap();
    store.create_index(AWKWARD).await.unwrap();
    analyze(&place, "@values").await;
    assert!(!sorts_for_top(&place, &store, AWKWARD, None).await);
    assert!(!sorts_for_top(&place, &store, AWKWARD, middle).await);
    let mut paged = counters.top(&all, 333).await.unwrap();
    while let Some(last) = paged.last() {
        let after = Some((last.value(), last.id()));
        let page = counters.top_page(&all, after, 333).await.unwrap();
        if page.is_empty() {
            break;
        }
        paged.extend(page);
    }
    assert_eq!(paged, unindexed);
    let narrowed = all.clone().with_prefix(format!("{AWKWARD}12"));
    let top = counters.top(&narrowed, 1).await.unwrap();
    assert_eq!(top[0].id(), format!("{AWKWARD}1299"));
    for (value, rows) in [(i64::MAX, 1), (i64::MIN, 0)] {
        let page = counters.top_page(&all, Some((value, "x")), 1).await;
        assert_eq!(page.unwrap().len(), rows);
    }

    store.drop_index(AWKWARD).await.unwrap();
    store.drop_index(AWKWARD).await.unwrap();
    assert!(sorts_for_top(&place, &store, AWKWARD, None).await);
    let error = store.create_index("").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

async fn the_printed_statements_are_all_that_is_needed(place: Place) {
    let (store, counters) = place.open().await;
    fill(&counters, "likes", |id| id.to_string()).await;
    let (view, index) = (store.view_sql(), store.index_sql("likes").unwrap());
    ask(&place, &view.0).await;
    ask(&place, &index.0).await;
    analyze(&place, "@values").await;
    assert_eq!(place.count("counts").await, POSTS);
    assert!(!sorts_for_top(&place, &store, "likes", None).await);
    ask(&place, &view.1).await;
    ask(&place, &index.1).await;
    assert!(sorts_for_top(&place, &store, "likes", None).await);
}

async fn writes_go_on_during_a_build_and_a_failed_one_is_made_anew(place: Place) {
    let (store, counters) = place.open().await;
    let [held, free] = ["held", "free"].map(|id| Key::new("likes", id).unwrap());
    let mut long = place.begin().await;
    let added = long.apply(&store, Batch::new().add(&held, 1)).await;
    assert!(added.unwrap().is_applied());
    let builder = "FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'CREATE INDEX%@values%'";
    let meanwhile = async {
        let waits = async || {
            !ask(&place, &format!("SELECT pid {builder}"))
                .await
                .is_empty()
        };
        eventually("the build waits for the long transaction", waits).await;
        assert_eq!(counters.add(&free, 1).await.unwrap(), 1);
        ask(
            &place,
            &format!("SELECT pg_terminate_backend(pid) {builder}"),
        )
        .await;
    };
    let (built, ()) = tokio::join!(store.create_index("likes"), meanwhile);
    assert_eq!(built.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    long.commit().await;

    let is_valid = "SELECT indisvalid FROM pg_index WHERE indexrelid = '@top_likes'::regclass";
    assert_eq!(ask(&place, is_valid).await, ["f"]);
    store.create_index("likes").await.unwrap();
    assert_eq!(ask(&place, is_valid).await, ["t"]);
}

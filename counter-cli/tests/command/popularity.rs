//! `view`, `index`, and the next page of `top`.

use sqlx::SqlitePool;

use crate::shell::Shell;

#[test]
fn top_goes_on_after_a_row_or_a_printed_line() {
    let shell = Shell::new();
    for line in [
        "set n a=b 5",
        "set n c 5",
        "set n -1 -2",
        "set n d -2",
        "set n e 9",
    ] {
        shell.ok(line);
    }
    assert_eq!(shell.ok("top n -n 2"), "e\t9\na=b\t5\n");
    assert_eq!(shell.ok("top n -n 2 --after a=b\t5"), "c\t5\n-1\t-2\n");
    assert_eq!(shell.ok("top n --after -1=-2"), "d\t-2\n");
    assert_eq!(shell.ok("top n --after d=-2"), "");
    shell.run("top n --after c").fails(2, "post:42=17");
}

#[tokio::test]
async fn the_view_and_the_index_are_made_and_dropped_only_on_request() {
    let shell = Shell::new();
    shell.ok("add likes 1");
    let url = format!("sqlite://{}", shell.path("counters.db").display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let made = async || -> Vec<String> {
        let sql =
            "SELECT name FROM sqlite_schema WHERE type = 'view' OR name GLOB '*_top*' ORDER BY 1";
        sqlx::query_scalar(sql).fetch_all(&pool).await.unwrap()
    };
    assert!(shell.ok("view --dry-run").starts_with("CREATE VIEW"));
    assert!(
        shell
            .ok("index likes --dry-run")
            .starts_with("CREATE INDEX")
    );
    assert!(made().await.is_empty());
    assert_eq!(shell.ok("view") + &shell.ok("index likes"), "");
    let drop = shell.ok("index likes --drop --dry-run");
    assert_eq!(drop, "DROP INDEX IF EXISTS counter_top_likes;\n");
    assert_eq!(made().await, ["counter_counts", "counter_top_likes"]);
    shell.ok("view --drop");
    shell.ok("index likes --drop");
    assert!(made().await.is_empty());
}

//! What happens to a SQLite store's files.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use counter_core::{Batch, ErrorKind, Selection};
use counter_sql::{Recount, SqlConfig};
use futures_util::future::join_all;

use crate::databases::{Place, key, open, refusal};

pub fn file(place: &Place, name: &str) -> PathBuf {
    place.folder.path().join(name)
}

pub fn url(place: &Place, name: &str) -> String {
    format!("sqlite://{}", file(place, name).display())
}

#[tokio::test]
async fn a_url_that_would_keep_nothing_or_lock_nothing_is_refused() {
    let place = Place::sqlite();
    for (url, cause) in [
        ("sqlite://".to_owned(), "names no file"),
        ("sqlite:?mode=rwc".to_owned(), "names no file"),
        ("sqlite:file:".to_owned(), "names no file"),
        (
            url(&place, "a.db%3Fnolock=1").replace("//", "file:"),
            "options inside",
        ),
        (url(&place, "a.db?vfs=unix-none"), "vfs"),
        (url(&place, "a.db?vfs=unix-dotfile"), "vfs"),
        (url(&place, "a.db?vfs=memdb"), "vfs"),
        (url(&place, "absent.db?mode=rw"), "no such file"),
    ] {
        let why = refusal(SqlConfig::new(&url)).await;
        assert!(why.contains(cause), "{url}: {why}");
    }
}

#[tokio::test]
async fn every_spelling_of_a_database_in_memory_is_one_database() {
    for url in [
        "sqlite://?mode=memory",
        "sqlite::memory:?cache=private",
        "sqlite://m?mode=memory",
    ] {
        let (_, counters) = open(SqlConfig::new(url)).await;
        let one = key(1);
        let both = async |_| {
            (
                counters.add(&one, 1).await.unwrap(),
                counters.get(&one).await.unwrap(),
            )
        };
        join_all((0..20).map(both)).await;
        assert_eq!(counters.get(&one).await.unwrap(), 20, "{url}");
    }
}

#[tokio::test]
async fn a_read_only_snapshot_can_be_read_and_stays_as_it_is() {
    let place = Place::sqlite();
    let (_, counters) = place.open().await;
    counters.add(&key(1), 7).await.unwrap();
    let copy = file(&place, "copy.db");
    place
        .application()
        .await
        .run(&format!("VACUUM INTO '{}'", copy.display()))
        .await;
    let bytes = fs::read(&copy).unwrap();
    for option in ["mode=ro", "immutable=1"] {
        let (_, snapshot) =
            open(place.config_via(&url(&place, &format!("copy.db?{option}")))).await;
        assert_eq!(snapshot.get(&key(1)).await.unwrap(), 7);
        assert_eq!(
            snapshot.top(&Selection::new("n"), 5).await.unwrap().len(),
            1
        );
        assert_eq!(
            snapshot.add(&key(1), 1).await.unwrap_err().kind(),
            ErrorKind::NotApplied
        );
        snapshot.close().await.unwrap();
    }
    assert!(fs::read(&copy).unwrap() == bytes);
    symlink(file(&place, "test.db"), file(&place, "link.db")).unwrap();
    for name in ["test.db?immutable=1", "link.db?immutable=1"] {
        let why = refusal(place.config_via(&url(&place, name))).await;
        assert!(why.contains("-wal"), "{name}: {why}");
    }
}

#[tokio::test]
async fn new_files_are_private() {
    let place = Place::sqlite();
    let (_, counters) = place.open().await;
    counters.add(&key(1), 1).await.unwrap();
    for name in ["test.db", "test.db-wal", "test.db-shm"] {
        let mode = fs::metadata(file(&place, name))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn overlapping_reads_do_not_keep_the_log_growing() {
    let place = Place::sqlite();
    let (store, counters) = place.open().await;
    let count_far = "SELECT 0 * COUNT(*) FROM (WITH RECURSIVE n (i) AS \
                     (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000) SELECT i FROM n), @meta";
    let recount = Recount::of_key(&key("slow"), count_far.replace('@', &place.prefix));
    let read = async |_| loop {
        store.reconcile(&recount).await.unwrap();
    };
    // Each round writes over 2 MB to the log, so they come to more than 150 MB.
    let write = async {
        let long = "x".repeat(2000);
        let batch = (0..500).fold(Batch::new(), |all, id| {
            all.add(&key(format!("{id}{long}")), 1)
        });
        let mut longest = 0;
        for _ in 0..75 {
            drop(counters.apply(batch.clone()).await.unwrap());
            longest = fs::metadata(file(&place, "test.db-wal"))
                .unwrap()
                .len()
                .max(longest);
        }
        longest
    };
    tokio::select! {
        _ = join_all((0..4).map(read)) => {}
        longest = write => assert!(longest < 80 << 20, "the log grew to {longest} bytes"),
    }
}

#[tokio::test]
async fn a_vfs_for_one_process_needs_no_index_file() {
    let place = Place::sqlite();
    let (_, counters) = open(place.config_via(&url(&place, "test.db?vfs=unix-excl"))).await;
    join_all((0..4).map(async |_| counters.set(&key(1), 1).await.unwrap())).await;
    counters.close().await.unwrap();
    let (_, counters) = open(place.config_via(&url(&place, "test.db?vfs=unix-excl"))).await;
    assert_eq!(counters.get(&key(1)).await.unwrap(), 1);
    assert!(!file(&place, "test.db-shm").exists());
}

#[tokio::test]
async fn a_file_with_two_paths_is_not_written() {
    let place = Place::sqlite();
    place.open().await.1.close().await.unwrap();
    fs::hard_link(file(&place, "test.db"), file(&place, "twin.db")).unwrap();
    let why = refusal(place.config()).await;
    assert!(why.contains("hard links"), "{why}");
}

#[tokio::test]
async fn sqlalchemy_writes_four_slashes_before_an_absolute_path() {
    let place = Place::sqlite();
    let path = file(&place, "test.db").display().to_string();
    open(SqlConfig::new(format!("sqlite+aiosqlite:///{path}"))).await;
    let relative = SqlConfig::new(format!("sqlite+aiosqlite://{path}"));
    assert!(
        refusal(relative.create_missing(false))
            .await
            .contains("no such file")
    );
}

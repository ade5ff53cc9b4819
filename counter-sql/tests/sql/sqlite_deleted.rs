//! A SQLite store whose files are deleted or replaced under it.

use std::{fs, process::Command};

use counter_core::{Counters, ErrorKind};
use futures_util::future::join_all;

use crate::{
    databases::{Place, key, open, refusal},
    sqlite_files::{file, url},
};

/// A store that has counted to 1, and has several connections open.
async fn in_use(place: &Place) -> Counters {
    let (store, counters) = place.open().await;
    counters.add(&key(1), 1).await.unwrap();
    join_all((0..4).map(async |_| store.status().await.unwrap())).await;
    counters
}

async fn assert_stopped(counters: &Counters, name: &str) {
    for error in [
        counters.add(&key(1), 1).await.unwrap_err(),
        counters.set(&key(1), 1).await.unwrap_err(),
        counters.get(&key(1)).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::NotApplied, "{error}");
        let cause = format!("{name} was deleted or replaced");
        assert!(error.message().contains(&cause), "{error}");
    }
}

#[tokio::test]
async fn nothing_is_acknowledged_into_a_deleted_file() {
    let place = Place::sqlite();
    let counters = in_use(&place).await;
    for name in ["test.db", "test.db-wal", "test.db-shm"] {
        fs::remove_file(file(&place, name)).unwrap();
    }
    assert_stopped(&counters, "test.db").await;
    assert!(!file(&place, "test.db").exists());
}

#[tokio::test]
async fn a_deleted_log_stops_the_store_and_loses_no_count() {
    for names in [&["test.db-wal"][..], &["test.db-wal", "test.db-shm"]] {
        let place = Place::sqlite();
        let counters = in_use(&place).await;
        // Its connection keeps ours from being the last to close.
        let mut application = place.application().await;
        application.run("SELECT COUNT(*) FROM sqlite_schema").await;
        for name in names {
            fs::remove_file(file(&place, name)).unwrap();
        }
        assert_stopped(&counters, "test.db-wal").await;
        // Opening the file in this process would drop SQLite's locks on it.
        let paths = ["test.db", "copy.db"].map(|name| file(&place, name));
        assert!(Command::new("cp").args(paths).status().unwrap().success());
        let (_, copy) = open(place.config_via(&url(&place, "copy.db"))).await;
        assert_eq!(copy.get(&key(1)).await.unwrap(), 1, "{names:?}");
    }
}

/// A second process would make an index of its own, and write over this one's commits.
#[tokio::test]
async fn a_deleted_index_of_the_log_is_not_written_through() {
    let place = Place::sqlite();
    let counters = in_use(&place).await;
    let mut application = place.application().await;
    application.run("SELECT COUNT(*) FROM sqlite_schema").await;
    fs::remove_file(file(&place, "test.db-shm")).unwrap();
    assert_stopped(&counters, "test.db-shm").await;
    let why = refusal(place.config()).await;
    assert!(why.contains("test.db-shm was deleted"), "{why}");
    // The application's connection still has the deleted one, and ours would share that.
    fs::write(file(&place, "test.db-shm"), "").unwrap();
    assert_stopped(&counters, "test.db-shm").await;
}

#[tokio::test]
async fn a_backup_that_is_moved_over_the_file_is_not_mixed_with_the_old_log() {
    let place = Place::sqlite();
    let counters = in_use(&place).await;
    let backup = file(&place, "backup.db");
    let copy = format!("VACUUM INTO '{}'", backup.display());
    place.application().await.run(&copy).await;
    counters.add(&key(1), 1).await.unwrap();
    let bytes = fs::read(&backup).unwrap();
    fs::rename(backup, file(&place, "test.db")).unwrap();
    assert_stopped(&counters, "test.db").await;
    assert!(fs::read(file(&place, "test.db")).unwrap() == bytes);
}

#[tokio::test]
async fn the_log_of_a_passing_reader_does_not_stop_an_immutable_store() {
    let place = Place::sqlite();
    in_use(&place).await.close().await.unwrap();
    let (_, snapshot) = open(place.config_via(&url(&place, "test.db?immutable=1"))).await;
    let (_, reader) = place.open().await;
    assert!(file(&place, "test.db-wal").exists());
    assert_eq!(snapshot.get(&key(1)).await.unwrap(), 1);
    reader.close().await.unwrap();
    assert!(!file(&place, "test.db-wal").exists());
    assert_eq!(snapshot.get(&key(1)).await.unwrap(), 1);
}

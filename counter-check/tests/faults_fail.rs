//! The fault suite fails when it should. Its clients are this program again, so it has no harness.

use std::{env, ffi::OsString, process::ExitCode};

use counter_check::{
    faults::{self, Database, Place, Subject},
    suite::{Wrapper, wrapped},
};
use counter_core::{Batch, Counters, Outcome, Result, async_trait};
use counter_memory::VolatileStore;
use counter_redis::{RedisConfig, RedisStore};
use counter_sql::{SqlConfig, SqlStore};

/// It counts the hottest key's hits many times, and drops the adds that follow the last fault.
struct Careless(Counters);

#[async_trait]
impl Wrapper for Careless {
    fn inner(&self) -> &Counters {
        &self.0
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        let key = batch.operations()[0].key().clone();
        let wrong = match key.name() {
            "views" if key.id() == "0" => Batch::new().add(&key, 20),
            "closing" => Batch::new().add(&key, 0),
            _ => batch,
        };
        self.0.apply(wrong).await
    }
}

async fn careless(place: Place) -> Result<Counters> {
    let config = RedisConfig::new(place.database_url()).table_prefix(place.prefix());
    let store = Counters::new(RedisStore::open(config).await?);
    Ok(wrapped(Careless(store)))
}

async fn sound(place: Place) -> Result<Counters> {
    let store = SqlStore::open(SqlConfig::new(place.database_url()));
    store.await.map(Counters::new)
}

fn suite(arguments: &str) -> ExitCode {
    // Each process gets a store of its own, and none of them uses the database.
    let open = |_| async { Ok(Counters::new(VolatileStore::new())) };
    let subject = Subject::new("unshared", open).databases(&[Database::Sqlite, Database::Postgres]);
    let subject = subject.with_reservations();
    let line = format!("faults --duration 500ms --rate 500 --csv figures.csv {arguments}");
    let careless = Subject::new("careless", careless).databases(&[Database::Redis]);
    let sound = Subject::new("sound", sound).expected_to_fail();
    faults::main(
        &[subject, careless, sound],
        line.split(' ').map(OsString::from),
    )
}

fn assert_fails(arguments: &str, row: &str) {
    assert_eq!(suite(arguments), ExitCode::from(1));
    let figures = std::fs::read_to_string("figures.csv").unwrap();
    assert!(figures.contains(row), "{figures}");
}

fn main() -> ExitCode {
    if env::var_os("COUNTER_CHECK_CLIENT").is_some() {
        return suite("");
    }
    let folder = tempfile::tempdir().unwrap();
    env::set_current_dir(folder.path()).unwrap();
    assert_fails(
        "--subject unshared --fault none --report page.html",
        "unshared,sqlite,none,BROKEN,",
    );
    let page = std::fs::read_to_string("page.html").unwrap();
    assert!(page.contains("found both"), "the final reads agree");
    assert_fails(
        "--fault none --workload gateway --duration 1s --report page.html",
        "BROKEN",
    );
    let page = std::fs::read_to_string("page.html").unwrap();
    for words in ["requests in", "passed its cap of"] {
        assert!(page.contains(words), "no check says {words:?}");
    }
    assert_fails(
        "--subject sound --workload hits --fault none --report page.html",
        "sound,sqlite,none,not caught,",
    );
    let page = std::fs::read_to_string("page.html").unwrap();
    assert!(page.contains("FAIL: no run caught sound"));
    if !env::args().any(|argument| argument.ends_with("-ignored")) {
        println!("a fault that never fires, and a rollback ... ignored, need PostgreSQL and Redis");
        return ExitCode::SUCCESS;
    }
    assert_fails(
        "--database postgres --fault drop-reply",
        "NO FAULT FIRED,0,",
    );
    assert_fails(
        "--subject careless --fault old-file --report page.html",
        "careless,redis,old-file,BROKEN,",
    );
    let page = std::fs::read_to_string("page.html").unwrap();
    for words in ["had been sent", "were stored outside the faults"] {
        assert!(page.contains(words), "a rollback excuses {words:?}");
    }
    ExitCode::SUCCESS
}

//! The fault suite fails when it should. Its clients are this program again, so it has no harness.

use std::{
    env,
    ffi::OsString,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_check::{
    faults::{self, Database, Place, Subject},
    suite::{Wrapper, wrapped},
};
use counter_core::{
    Batch, Counters, Durability, Freshness, Guarantee, Outcome, Result, async_trait,
};
use counter_memory::{JournalMode, VolatileStore, WriteBehind, WriteBehindConfig};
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

/// Its flaw does not show in its first run.
async fn lucky(place: Place) -> Result<Counters> {
    // Of several processes, one makes the link.
    let _ = std::os::unix::fs::symlink(place.shared_folder(), "first-run");
    match std::fs::read_link("first-run").unwrap() == place.shared_folder() {
        true => sound(place).await,
        false => Ok(Counters::new(VolatileStore::new())),
    }
}

/// Write-behind that declares more than its settings give.
struct Boastful(Counters, Guarantee);

#[async_trait]
impl Wrapper for Boastful {
    fn inner(&self) -> &Counters {
        &self.0
    }

    fn guarantee(&self) -> Guarantee {
        self.1
    }
}

/// It flushes once an hour, and its statistics admit that.
fn boastful(name: &str, mode: JournalMode, durability: Durability) -> Subject {
    Subject::new(name, move |place| async move {
        let mut config = WriteBehindConfig::new().journal_mode(mode);
        if mode != JournalMode::None {
            config = config.journal(place.own_folder());
        }
        let config = config.flush_interval(Duration::from_secs(3_600));
        let buffer = WriteBehind::open(sound(place).await?, config).await?;
        let staleness = Duration::from_millis(50);
        let claim = Guarantee::new(Freshness::Buffered { staleness }, durability);
        Ok(wrapped(Boastful(Counters::new(buffer), claim)))
    })
}

/// After one slow write it stays slow.
struct Sulky(Counters, AtomicBool);

#[async_trait]
impl Wrapper for Sulky {
    fn inner(&self) -> &Counters {
        &self.0
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        if self.1.load(Relaxed) {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        let started = std::time::Instant::now();
        tokio::time::sleep(Duration::from_millis(2)).await;
        self.1
            .fetch_or(started.elapsed() > Duration::from_millis(1_500), Relaxed);
        self.0.apply(batch).await
    }
}

fn suite(arguments: &str) -> ExitCode {
    // Each process gets a store of its own, and none of them uses the database.
    let open = |_| async { Ok(Counters::new(VolatileStore::new())) };
    let subject = Subject::new("unshared", open).databases(&[Database::Sqlite, Database::Postgres]);
    let subject = subject.with_reservations();
    let rate = if arguments.contains("--replay") {
        ""
    } else {
        "--rate 500"
    };
    let line = format!("faults --duration 500ms {rate} --csv figures.csv {arguments}");
    let sulky = Subject::new("sulky", |_| async {
        let store = Counters::new(VolatileStore::new());
        Ok(wrapped(Sulky(store, AtomicBool::new(false))))
    });
    let careless = Subject::new("careless", careless).databases(&[Database::Redis]);
    let sound = Subject::new("sound", sound).expected_to_fail();
    faults::main(
        &[
            subject,
            careless,
            sound,
            Subject::new("lucky", lucky).expected_to_fail(),
            sulky.alone(),
            boastful("lagging", JournalMode::None, Durability::Flushed),
            boastful("hoarding", JournalMode::None, Durability::Flushed).alone(),
            boastful("unsynced", JournalMode::Written, Durability::Durable).alone(),
        ],
        line.split_whitespace().map(OsString::from),
    )
}

fn assert_fails(arguments: &str, row: &str) {
    assert_eq!(suite(arguments), ExitCode::from(1));
    let figures = std::fs::read_to_string("figures.csv").unwrap();
    assert!(figures.contains(row), "{figures}");
}

/// The run fails, and this is among the promises that it has broken.
fn assert_breaks(arguments: &str, check: &str) {
    assert_fails(&format!("{arguments} --report page.html"), ",BROKEN,");
    let page = std::fs::read_to_string("page.html").unwrap();
    assert!(
        page.contains(&format!("<b>{check}</b> (promised)")),
        "{arguments} keeps {check}"
    );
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
        "--subject unshared --fault none --workload gateway --duration 1s --report page.html",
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
    assert_eq!(
        suite("--subject lucky --workload hits --fault none"),
        ExitCode::SUCCESS
    );
    assert_breaks(
        "--subject lagging --workload hits --fault none --duration 2s",
        "stale",
    );
    assert_breaks(
        "--subject lagging --workload hits --fault pause-client",
        "stale",
    );
    assert_breaks(
        "--subject hoarding --workload hits --fault kill-client --duration 2s",
        "crash-loss",
    );
    let pause = r#"{"format": 1, "subject": "sulky", "database": "sqlite", "workloads": ["hits"],
        "fault": "pause-client", "seed": 1, "rate": 1000, "steps": [STEP, STEP, STEP]}"#;
    let step =
        r#"{"after_ms": 100, "fault": "pause-client", "client": 1, "hold_ms": 1600, "seed": 0}"#;
    std::fs::write("pause.json", pause.replace("STEP", step)).unwrap();
    assert_breaks("--replay pause.json", "resumes");
    if !env::args().any(|argument| argument.ends_with("-ignored")) {
        println!("a fault that never fires, and a rollback ... ignored, need PostgreSQL and Redis");
        return ExitCode::SUCCESS;
    }
    assert_fails(
        "--subject unshared --database postgres --fault drop-reply",
        "NO FAULT FIRED,0,",
    );
    assert_fails(
        "--subject careless --fault old-file --report page.html",
        "careless,redis,old-file,BROKEN,",
    );
    let page = std::fs::read_to_string("page.html").unwrap();
    for words in [
        "had been sent",
        "were stored outside the faults",
        "<b>linearizable</b> (promised)",
    ] {
        assert!(page.contains(words), "a rollback excuses {words:?}");
    }
    // It is there if `scripts/test` has said to skip the tests that need FUSE.
    if env::args().any(|argument| argument == "on_fuse") {
        println!("a journal that does not sync ... ignored, needs FUSE");
        return ExitCode::SUCCESS;
    }
    assert_breaks(
        "--subject unsynced --workload hits --fault power-loss --duration 3s",
        "final",
    );
    ExitCode::SUCCESS
}

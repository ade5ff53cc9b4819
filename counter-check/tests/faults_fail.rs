//! The fault suite fails when it should. Its clients are this program again, so it has no harness.

use std::{env, ffi::OsString, process::ExitCode};

use counter_check::faults::{self, Database, Subject};
use counter_core::Counters;
use counter_memory::VolatileStore;

fn suite(arguments: &str) -> ExitCode {
    // Each process gets a store of its own, and none of them uses the database.
    let open = |_| async { Ok(Counters::new(VolatileStore::new())) };
    let subject = Subject::new("unshared", open).databases(&[Database::Sqlite, Database::Postgres]);
    let subject = subject.with_reservations();
    let line = format!("faults --duration 500ms --rate 500 --csv figures.csv {arguments}");
    faults::main(&[subject], line.split(' ').map(OsString::from))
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
        "--fault none --report page.html",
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
    match env::args().any(|argument| argument.ends_with("-ignored")) {
        true => assert_fails(
            "--database postgres --fault drop-reply",
            "NO FAULT FIRED,0,",
        ),
        false => println!("a fault that never fires ... ignored, needs PostgreSQL"),
    }
    ExitCode::SUCCESS
}

//! Commands that wait for write-behind processes.

use std::time::Duration;

use counter_core::settle::Chunk;
use counter_store::{Config, Key, Origin, WriteBehindConfig};

use crate::shell::Shell;

fn database(shell: &Shell) -> Config {
    Config::new(format!("sqlite://{}", shell.path("counters.db").display()))
}

#[tokio::test(flavor = "multi_thread")]
async fn flush_set_and_remove_wait_for_a_live_process() {
    let (shell, key) = (Shell::new(), Key::new("views", "a").unwrap());
    let slow = WriteBehindConfig::new()
        .journal(shell.path("journal"))
        .flush_interval(Duration::from_secs(3_600));
    let service = database(&shell).write_behind(slow).open().await.unwrap();
    for (line, value) in [
        ("flush", "100\n"),
        ("set views a 7", "7\n"),
        ("remove views a", "0\n"),
        ("purge views --all-time", "0\n"),
    ] {
        service.record(&key, 100).await.unwrap();
        shell.ok(line);
        assert_eq!(shell.ok("get views a"), value, "{line}");
        service.flush().await.unwrap();
        assert_eq!(shell.ok("get views a"), value, "{line}");
    }
    service.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_does_not_flush_is_named_and_nothing_changes() {
    let shell = Shell::new();
    shell.ok("set views a 5");
    let counters = database(&shell).open().await.unwrap();
    let writer = counters
        .store()
        .writers()
        .unwrap()
        .open_writer()
        .await
        .unwrap();
    let origin = Origin::new("web-1".into(), 7, None, Duration::from_secs(3_600));
    let heartbeat = Chunk::new(writer, 0, Vec::new(), Vec::new()).unwrap();
    counters
        .store()
        .writers()
        .unwrap()
        .settle(&heartbeat.with_origin(origin))
        .await
        .unwrap();
    for line in ["flush", "set views a 0", "remove views a"] {
        let error = shell.run(&format!("{line} --deadline 2s --json")).json(1);
        assert_eq!(error["kind"], "not_applied");
        assert!(
            error["error"]
                .as_str()
                .unwrap()
                .contains("process 7 on web-1")
        );
    }
    assert_eq!(shell.ok("get views a"), "5\n");
    shell.ok("set views a 0 --no-wait");
    assert_eq!(shell.ok("get views a"), "0\n");
}

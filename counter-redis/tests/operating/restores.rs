//! Restores that meet a store, another restore or a fault.

use std::io::{self, BufReader, Read};

use counter_check::servers::{ClusterConfig, Kind, Proxy, Server, ServerConfig};
use counter_core::{Batch, Selection};
use counter_redis::{RedisConfig, RedisStore};

use crate::support::{contents, dump, fill, key, keys_in, open, restore, server, url};

/// A dump of several steps, which leaves the server empty.
async fn sample(server: &Server) -> Vec<u8> {
    let (counters, store) = open(&url(server, 1)).await;
    fill(&counters, 0..5_000).await;
    let dump = dump(&store).await;
    counters.close().await.unwrap();
    server.tell(&["FLUSHALL"]).unwrap();
    dump
}

/// Has something happen when it is read, and has nothing to give.
struct Meanwhile<F>(Option<F>);

impl<F: FnOnce()> Read for Meanwhile<F> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().into_iter().for_each(|it| it());
        Ok(0)
    }
}

async fn restore_around(
    url: &str,
    dump: &[u8],
    meanwhile: impl FnOnce() + Send,
) -> counter_core::Error {
    let (start, rest) = dump.split_at(dump.len() / 2);
    let input = BufReader::new(start.chain(Meanwhile(Some(meanwhile))).chain(rest));
    RedisStore::restore(RedisConfig::new(url), input)
        .await
        .unwrap_err()
}

async fn assert_barred(url: &str) {
    let error = RedisStore::connect(url).await.unwrap_err();
    assert!(
        error.message().contains("a restore into this store"),
        "{error}"
    );
}

async fn assert_whole(url: &str, original: &[u8]) {
    let (counters, store) = open(url).await;
    assert!(contents(&dump(&store).await) == contents(original));
    counters.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn only_an_empty_store_is_replaced() {
    let server = server();
    let (sample, url) = (sample(&server).await, url(&server, 4));
    let (counters, _) = open(&url).await;
    let refused = async || {
        let error = restore(&url, &sample).await.unwrap_err();
        assert!(
            error.message().contains("only into an empty one"),
            "{error}"
        );
    };
    fill(&counters, 7..8).await;
    refused().await;
    assert_eq!(counters.purge(&Selection::new("views")).await.unwrap(), 1);
    restore(&url, &sample).await.unwrap();
    assert_whole(&url, &sample).await;
    let error = counters.add(&key("views", 7), 1).await.unwrap_err();
    assert!(error.message().contains("another store"), "{error}");

    // A store that has lost its first partition is still somebody's.
    server
        .tell(&["DEL", "of4:{3560}:rows", "of4:{3560}:entries"])
        .unwrap();
    refused().await;
    assert_eq!(keys_in(&server), 6);

    server.tell(&["FLUSHALL"]).unwrap();
    let only_a_token = Batch::new().require(&key("views", 1), 5..).token("t");
    drop(open(&url).await.0.apply(only_a_token).await.unwrap());
    refused().await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn one_that_was_cut_off_is_run_again_with_any_partitions() {
    let server = server();
    let sample = sample(&server).await;
    let url = |partitions| format!("{}?partitions={partitions}", server.url());
    server.tell(&["CONFIG", "RESETSTAT"]).unwrap();
    for partitions in [2, 8] {
        let error = restore(&url(partitions), &sample[..sample.len() - 99])
            .await
            .unwrap_err();
        assert!(error.message().contains("cut short"), "{error}");
        assert_barred(&server.url()).await;
    }
    restore(&url(4), &sample).await.unwrap();
    assert_whole(&server.url(), &sample).await;
    assert_eq!(keys_in(&server), 8);
    let commands: String = server.ask(&["INFO", "commandstats"]).unwrap();
    let was_sent = |name| commands.contains(&format!("cmdstat_{name}:"));
    assert_eq!(
        ["unlink", "del", "keys", "scan"].map(was_sent),
        [true, false, false, false]
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_lost_reply_changes_nothing() {
    let server = server();
    let sample = sample(&server).await;
    // The clearing, the write of a step in the middle, that of the last, and the end of the restore.
    // In a write, a name is followed by the length of its row.
    let signs = [
        &b"UNLINK"[..],
        b"views\x00\x002500\xbe",
        b"#floor\xa8",
        b"\x00\x01\x00\x01\x02",
    ];
    for (at, sign) in signs.into_iter().enumerate() {
        let proxy = Proxy::to(&server.url()).unwrap();
        proxy.drop_reply_to(sign);
        let url = format!("{}?prefix=lost{at}:", proxy.url());
        restore(&url, &sample).await.unwrap();
        assert_eq!(proxy.fired().dropped_replies, 1, "{at}");
        assert_whole(&url, &sample).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn one_that_redis_has_lost_a_part_of_fails() {
    let server = server();
    let sample = sample(&server).await;
    let url = format!("{}?volatile=true", server.url());
    let fall_back = || {
        server
            .tell(&[
                "HSET",
                "counters:{3560}:rows",
                "\0#restored",
                "\0\0\0\0\0\0\0\x01",
            ])
            .unwrap()
    };
    let error = restore_around(&url, &sample, fall_back).await;
    assert!(error.message().contains("lost a part"), "{error}");
    assert_barred(&url).await;

    let error = restore_around(&url, &sample, || server.tell(&["FLUSHALL"]).unwrap()).await;
    assert!(error.message().contains("no longer in Redis"), "{error}");
    assert_eq!(keys_in(&server), 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_later_restore_takes_over() {
    let server = server();
    let (sample, url) = (sample(&server).await, url(&server, 2));
    let later = || {
        let run = || {
            tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(restore(&url, &sample))
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap().unwrap());
    };
    let error = restore_around(&url, &sample, later).await;
    assert!(error.message().contains("another store"), "{error}");
    assert_whole(&url, &sample).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_cluster_is_restored_into_with_the_rights_that_the_errors_name() {
    let sample = sample(&server()).await;
    let cluster = ClusterConfig::new(ServerConfig::store(Kind::Redis))
        .replicas(0)
        .start()
        .unwrap();
    let grant = |rights: &str| {
        let words = Vec::from_iter(
            ["ACL", "SETUSER", "app"]
                .into_iter()
                .chain(rights.split(' ')),
        );
        (cluster.nodes().iter()).for_each(|node| node.tell(&words).unwrap());
    };
    grant(
        "on >secret ~counters:* +@hash +@sortedset +eval +evalsha +script|load +time +info +role +wait +config|get +asking +ping +cluster|slots",
    );
    let url = cluster.url().replace("//", "//app:secret@");
    for (dump, cause) in [
        (&sample[..sample.len() - 99], "cut short"),
        (&sample, "+unlink"),
    ] {
        let error = restore(&url, dump).await.unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    grant("+unlink");
    restore(&url, &sample).await.unwrap();
    assert_whole(&url, &sample).await;
    let status = open(&url).await.1.status().await.unwrap();
    assert_eq!((status.partitions.len(), status.fill.counters), (64, 5_000));
}

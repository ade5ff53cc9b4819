//! What an examination finds.

use counter_check::servers::{Cluster, Kind, SentinelGroup, ServerConfig};
use counter_core::Severity::{self, Fine, Problem, Warning};
use counter_redis::RedisConfig;

use crate::support::{keys_in, open, restore, server, url};

#[track_caller]
fn finds<'a>(
    url: &'a str,
    severity: Severity,
    check: &'a str,
    words: &'a str,
) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let findings = RedisConfig::new(url).examine().await;
        let mut alike = findings
            .iter()
            .filter(|it| (it.severity(), it.check()) == (severity, check));
        assert!(
            alike.any(|it| it.to_string().contains(words)),
            "{caller}: {findings:#?}"
        );
        let has_problem = findings.iter().any(|it| it.severity() == Problem);
        assert_eq!(has_problem, severity == Problem, "{caller}: {findings:#?}");
        assert!(!format!("{findings:?}").contains("hunter"));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_setting_of_a_server_is_judged_and_nothing_is_written() {
    let mut server = server();
    let (url, set) = (server.url(), |name, value| {
        server.tell(&["CONFIG", "SET", name, value]).unwrap()
    });
    finds(&url, Fine, "store", "no store").await;
    finds(&url, Fine, "tls", "this machine").await;
    finds(&url, Warning, "replicas", "no replica").await;
    finds(&format!("{url}?replicas=1"), Problem, "replicas", "has 0").await;
    finds(
        &format!("{url}?partitions=3"),
        Problem,
        "settings",
        "power of two",
    )
    .await;
    finds(&url, Warning, "persistence", "last seconds").await;
    set("appendfsync", "always");
    finds(&url, Fine, "persistence", "each write").await;
    set("maxmemory", "1");
    finds(&url, Warning, "memory", "over 90%").await;
    set("maxmemory", "0");
    set("maxmemory-policy", "allkeys-lru");
    finds(&url, Problem, "eviction", "noeviction").await;
    set("maxmemory-policy", "noeviction");

    let user = [
        "ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all", "-zadd",
    ];
    server.tell(&user).unwrap();
    finds(
        &url.replace("//", "//app:hunter2@"),
        Problem,
        "privileges",
        "+@sortedset",
    )
    .await;
    finds(
        &url.replace("//", "//app:hunter3@"),
        Problem,
        "login",
        "refused",
    )
    .await;

    set("appendonly", "no");
    set("save", "");
    finds(&url, Problem, "persistence", "volatile=true").await;
    finds(
        &format!("{url}?volatile=true"),
        Warning,
        "persistence",
        "nothing",
    )
    .await;
    assert_eq!(keys_in(&server), 0);
    server.kill().unwrap();
    finds(&url, Problem, "connection", "check that it runs").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_store_that_is_not_whole_is_found_and_left_as_it_is() {
    let server = server();
    let url = url(&server, 4);
    open(&url).await.0.close().await.unwrap();
    finds(&url, Fine, "store", "all of its 4").await;
    finds(&url.replace("=4", "=8"), Problem, "store", "asks for 8").await;
    server
        .tell(&["DEL", "of4:{3560}:rows", "of4:{3560}:entries"])
        .unwrap();
    finds(&url, Problem, "partitions", "1 of the store's 4").await;
    finds(
        &format!("{url}&volatile=true"),
        Warning,
        "partitions",
        "start again",
    )
    .await;
    assert_eq!(keys_in(&server), 6);
    restore(&url, br#"{"counter-dump":{"version":2}}"#)
        .await
        .unwrap_err();
    finds(&url, Problem, "store", "cut off").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_node_of_a_cluster_is_examined() {
    let mut cluster = Cluster::start(Kind::Redis).unwrap();
    let url = cluster.url();
    finds(&url, Fine, "replicas", "waits for all").await;
    finds(
        &format!("{url}?replicas=0"),
        Warning,
        "replicas",
        "can lose",
    )
    .await;
    for (node, severity) in [(4, Warning), (2, Problem)] {
        let node = &cluster.nodes()[node];
        node.tell(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"])
            .unwrap();
        finds(&url, severity, "eviction", &format!(":{}:", node.port())).await;
    }
    cluster.node_mut(1).kill().unwrap();
    finds(
        &url,
        Problem,
        "connection",
        &format!(":{}:", cluster.nodes()[1].port()),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_sentinel_leads_to_its_servers() {
    let group = SentinelGroup::start(ServerConfig::store(Kind::Redis)).unwrap();
    (group.nodes()[1].tell(&["CONFIG", "SET", "appendonly", "no", "save", ""])).unwrap();
    finds(&group.url(), Warning, "persistence", "after a failover").await;
    finds(&group.nodes()[1].url(), Problem, "role", "is a replica").await;
    finds(
        &group.sentinel().url(),
        Problem,
        "topology",
        "redis+sentinel://",
    )
    .await;
}

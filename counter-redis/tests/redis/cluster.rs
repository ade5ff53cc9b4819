//! Three primaries, and a replica of the first.

use counter_check::servers::Server;
use counter_core::{Batch, Key};

use crate::{
    failover::{Load, QUICK_SYNC, await_sync, is_primary},
    support::*,
};

const SLOTS: usize = 16_384;

struct Cluster {
    primaries: [Server; 3],
    replica: Server,
}

fn id(node: &Server) -> String {
    ask(node, &["CLUSTER", "MYID"])
}

impl Cluster {
    async fn start(node_timeout_ms: &str) -> Self {
        let mut arguments = vec!["--cluster-enabled", "yes"];
        arguments.extend(["--cluster-node-timeout", node_timeout_ms]);
        arguments.extend(["--cluster-replica-validity-factor", "0"]);
        arguments.extend(QUICK_SYNC);
        let nodes = [(); 4].map(|()| redis_with(&arguments));
        for (number, node) in nodes.iter().enumerate() {
            tell(
                node,
                &["CLUSTER", "SET-CONFIG-EPOCH", &(number + 1).to_string()],
            );
            if number < 3 {
                let slots = SLOTS * number / 3..SLOTS * (number + 1) / 3;
                let slots: Vec<String> = slots.map(|slot| slot.to_string()).collect();
                let mut words = vec!["CLUSTER", "ADDSLOTS"];
                words.extend(slots.iter().map(String::as_str));
                tell(node, &words);
            }
            for earlier in &nodes[..number] {
                tell(
                    node,
                    &["CLUSTER", "MEET", "127.0.0.1", &earlier.port().to_string()],
                );
            }
        }
        let all_say = |command, words: &str| {
            (nodes.iter()).all(|node| ask::<String>(node, &["CLUSTER", command]).contains(words))
        };
        eventually("the cluster is up", || all_say("INFO", "cluster_state:ok")).await;
        tell(&nodes[3], &["CLUSTER", "REPLICATE", &id(&nodes[0])]);
        await_sync(&nodes[3]).await;
        eventually("all know the replica", || all_say("NODES", "slave")).await;
        let [primaries @ .., replica] = nodes;
        Self { primaries, replica }
    }

    fn url(&self) -> String {
        let hosts = self
            .primaries
            .each_ref()
            .map(|it| format!("127.0.0.1:{}", it.port()));
        format!("redis+cluster://{}", hosts.join(","))
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_failover_is_followed() {
    let mut cluster = Cluster::start("1000").await;
    let mut load = Load::start(&cluster.url()).await;
    cluster.primaries[0].kill().unwrap();
    load.run_until_cached(|| is_primary(&cluster.replica)).await;
    assert!(load.met_an_error());
    // A process that starts now finds its first seed dead.
    Load::start(&cluster.url()).await;
}

/// They share one Cluster, which takes seconds to form.
#[tokio::test]
#[ignore = "needs Redis"]
async fn keys_spread_and_stay_exact_through_a_migration_and_a_restart() {
    let mut cluster = Cluster::start("3000").await;
    each_right_is_needed(&cluster).await;
    a_moving_slot_stays_exact(&cluster).await;
    a_plain_url_finds_the_cluster(&cluster).await;
    braces_do_not_gather_keys(&cluster).await;
    crate::copies::assert_a_copy_never_mixes(Database::Sqlite, &cluster.url()).await;
    old_data_after_a_restart_is_not_believed(&mut cluster).await;
}

async fn each_right_is_needed(cluster: &Cluster) {
    let grant = |rights: &str| {
        let nodes = cluster.primaries.iter().chain([&cluster.replica]);
        nodes.for_each(|node| add_user(node, "app", &format!("{LEAST_RIGHTS} {rights}")));
    };
    for right in CLUSTER_RIGHTS.split(' ') {
        grant(&CLUSTER_RIGHTS.replace(right, ""));
        assert_refused(&as_user(&cluster.url(), "app"), CLUSTER_RIGHTS).await;
    }
    grant(CLUSTER_RIGHTS);
}

async fn a_plain_url_finds_the_cluster(cluster: &Cluster) {
    for url in [
        cluster.primaries[0].url(),
        cluster.replica.url() + "?protocol=3",
    ] {
        let (place, keys) = (Place::sqlite(), Vec::from_iter((0..60).map(key)));
        let cache = open_trusting(place.open().await, config(&url)).await;
        warm(&cache, &keys).await;
        let adds = keys.iter().fold(Batch::new(), |all, it| all.add(it, 1));
        assert!(cache.apply(adds).await.unwrap().is_applied());
        assert_eq!(hits(&cache, &keys).await, Some(vec![1; 60]));
        for node in &cluster.primaries {
            assert!(ask::<String>(node, &["CLIENT", "LIST"]).contains("name=counter-store "));
        }
        let advice = finding(&url, "proxy").await;
        assert!(advice.remedy().unwrap().contains("redis+cluster://"));
    }
}

async fn a_moving_slot_stays_exact(cluster: &Cluster) {
    let url = as_user(&cluster.url(), "app");
    let place = Place::sqlite();
    let writer = open_trusting(place.open().await, config(&url)).await;
    let reader = open_trusting(place.open().await, config(&url)).await;
    warm(&reader, &[key(1)]).await;
    let at = cluster
        .primaries
        .iter()
        .position(|it| !names(it).is_empty())
        .unwrap();
    let (from, to) = (&cluster.primaries[at], &cluster.primaries[(at + 1) % 3]);
    let (name, port) = (only_name(from), to.port().to_string());
    let slot = ask::<u16>(from, &["CLUSTER", "KEYSLOT", &name]).to_string();
    let steps: [(&Server, &[&str]); 5] = [
        (to, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]),
        (from, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]),
        (from, &["MIGRATE", "127.0.0.1", &port, &name, "0", "60000"]),
        (to, &["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]),
        (from, &["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]),
    ];
    for (node, step) in steps {
        tell(node, step);
        let value = writer.add(&key(1), 1).await.unwrap();
        assert_eq!(reader.get(&key(1)).await.unwrap(), value, "{step:?}");
        let entry: String = match names(from).is_empty() {
            true => entry_while_importing(to, &name),
            false => ask(from, &["GET", &name]),
        };
        assert!(entry.contains(&format!(" {value} 0 ")), "{step:?}: {entry}");
    }
}

fn entry_while_importing(node: &Server, name: &str) -> String {
    let mut connection = redis::Client::open(node.url())
        .unwrap()
        .get_connection()
        .unwrap();
    redis::cmd("ASKING").exec(&mut connection).unwrap();
    redis::cmd("GET").arg(name).query(&mut connection).unwrap()
}

async fn braces_do_not_gather_keys(cluster: &Cluster) {
    for (prefix, name, id) in [
        ("{app}:", "n", ""),
        ("a:", "{n}", ""),
        ("b:", "n", "{user}"),
        ("c{", "}n{", "}"),
    ] {
        let place = Place::sqlite();
        let prefixed = config(&cluster.url()).prefix(prefix);
        let cache = open_trusting(place.open().await, prefixed).await;
        let key = |number| Key::new(name, format!("{id}{number}")).unwrap();
        let keys: Vec<Key> = (0..300).map(key).collect();
        let before = cluster.primaries.each_ref().map(|it| names(it).len());
        warm(&cache, &keys).await;
        let sets = (keys.iter().zip(0..)).fold(Batch::new(), |all, (it, to)| all.set(it, to));
        assert!(cache.apply(sets).await.unwrap().is_applied());
        assert_eq!(hits(&cache, &keys).await, Some((0..300).collect()));
        for (node, before) in cluster.primaries.iter().zip(before) {
            assert!(names(node).len() - before > 50, "{prefix} {name} {id}");
        }
    }
}

/// The cluster client reconnects without a word.
async fn old_data_after_a_restart_is_not_believed(cluster: &mut Cluster) {
    let place = Place::sqlite();
    let cache = open_trusting(place.open().await, config(&cluster.url())).await;
    let keys: Vec<Key> = (0..60).map(key).collect();
    warm(&cache, &keys).await;
    let node = &mut cluster.primaries[1];
    tell(node, &["SAVE"]);
    let adds = keys.iter().fold(Batch::new(), |all, it| all.add(it, 1));
    assert!(cache.apply(adds).await.unwrap().is_applied());
    node.restart().unwrap();
    eventually("the node serves again", || {
        ask::<String>(node, &["CLUSTER", "INFO"]).contains("cluster_state:ok")
    })
    .await;
    assert!(!names(node).is_empty());
    assert_eq!(cache.get_many(&keys).await.unwrap(), [1; 60]);
    assert!(stats(&cache).bypassed);
}

use std::error::Error;

use counter_check::servers::{Cluster, Kind, SLOTS, SentinelGroup, Server, ServerConfig};

type Outcome = Result<(), Box<dyn Error>>;

/// Sets a key, and returns once the replica has it.
fn set_on_both(primary: &Server, key: &str) -> Outcome {
    let mut connection = redis::Client::open(primary.url())?.get_connection()?;
    let mut both = redis::pipe();
    both.set(key, 7).ignore().cmd("WAIT").arg(1).arg(60_000);
    assert_eq!(both.query::<[u8; 1]>(&mut connection)?, [1]);
    Ok(())
}

fn moves_slots_and_fails_over(kind: Kind) -> Outcome {
    let mut cluster = Cluster::start(kind)?;
    assert_eq!(cluster.url().matches("127.0.0.1:").count(), 6);
    assert_eq!(cluster.primaries()?, [0, 1, 2]);
    assert_eq!(cluster.slots_of(0)?.len(), usize::from(SLOTS / 3));
    let slot = cluster.nodes()[0].ask(&["CLUSTER", "KEYSLOT", "{b}"])?;
    assert_eq!(cluster.owner(slot)?, 0);
    for key in ["{b}1", "{b}2"] {
        set_on_both(&cluster.nodes()[0], key)?;
    }

    assert_eq!(cluster.move_slots(slot..slot + 10, 1)?, 2);
    assert!(cluster.move_slots([slot], 3).is_err(), "it is a replica");
    cluster.await_health()?;
    assert_eq!(cluster.owner(slot)?, 1);
    set_on_both(&cluster.nodes()[1], "{b}3")?;

    cluster.node_mut(1).kill()?;
    assert_eq!(cluster.await_failover(1)?, 4);
    let values: [u8; 3] = cluster.nodes()[4].ask(&["MGET", "{b}1", "{b}2", "{b}3"])?;
    assert_eq!(values, [7; 3]);
    cluster.node_mut(1).restart()?;
    cluster.await_health()?;
    assert_eq!(cluster.replicas_of(4)?, [1]);
    Ok(())
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_cluster_moves_slots_and_fails_over() -> Outcome {
    moves_slots_and_fails_over(Kind::Redis)
}

#[test]
#[ignore = "needs valkey-server"]
fn a_valkey_cluster_moves_slots_and_fails_over() -> Outcome {
    moves_slots_and_fails_over(Kind::Valkey)
}

#[test]
#[ignore = "needs redis-server"]
fn a_sentinel_replaces_a_killed_redis() -> Outcome {
    let mut group = SentinelGroup::start(ServerConfig::store(Kind::Redis))?;
    set_on_both(&group.nodes()[0], "k")?;
    group.node_mut(0).kill()?;
    assert_eq!(group.await_failover(0)?, 1);
    assert_eq!(group.nodes()[1].ask::<u8>(&["INCR", "k"])?, 8);
    Ok(())
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs redis-server"]
fn one_command_keeps_a_redis_cluster_up_until_it_is_interrupted() -> Outcome {
    use std::{
        io::{BufRead, BufReader},
        net::TcpStream,
        process::{Command, Stdio},
    };

    let mut starter = Command::new(env!("CARGO_BIN_EXE_counter-check"))
        .args(["servers", "--only", "redis-cluster"])
        .env_remove(Kind::RedisCluster.variable())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut url = String::new();
    BufReader::new(starter.stdout.take().unwrap()).read_line(&mut url)?;
    let hosts = url.trim().strip_prefix("redis+cluster://").unwrap_or("");
    let listening = || hosts.split(',').flat_map(TcpStream::connect).count();
    let before = listening();
    let id = rustix::process::Pid::from_child(&starter);
    rustix::process::kill_process(id, rustix::process::Signal::INT)?;
    assert!(starter.wait()?.success());
    assert_eq!((before, listening()), (6, 0), "{url}");
    Ok(())
}

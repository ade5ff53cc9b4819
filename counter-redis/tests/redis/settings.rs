//! Under each setting of the server, the cache works, or says what is wrong.

use std::{slice, thread};

use counter_check::servers::{Kind, Server, ServerConfig};

use crate::support::*;

fn renaming(commands: &[&str]) -> Server {
    let lines = commands
        .iter()
        .map(|it| format!("rename-command {it} \"\"\n"));
    let config = ServerConfig::new(Kind::Redis).redis_conf(String::from_iter(lines));
    config.start().unwrap()
}

/// It opens, counts and says why it goes round Redis; it caches once `heal` has run.
async fn assert_rides_through(url: &str, named: &str, heal: impl FnOnce()) {
    let place = Place::sqlite();
    let cache = open(place.open().await, config(url).ttl(SHORT_TTL)).await;
    assert_eq!(cache.add(&key(1), 2).await.unwrap(), 2);
    let cause = || stats(&cache).last_error.unwrap();
    eventually(named, || cause().message().contains(named)).await;
    assert!(stats(&cache).bypassed);
    heal();
    assert_eq!(warm(&cache, &[key(1)]).await, [2]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_busy_redis_does_not_stop_the_opening() {
    let redis = redis_with(&["--lua-time-limit", "1"]);
    for rest in ["", "/3", "/3?protocol=3"] {
        let mut client = redis::Client::open(redis.url()).unwrap();
        let mut stuck = client.clone();
        let mut endless = redis::cmd("EVAL");
        endless.arg("while true do end").arg(0);
        let script = thread::spawn(move || endless.exec(&mut stuck));
        let is_busy = || {
            redis::cmd("PING")
                .exec(&mut client)
                .is_err_and(|it| it.code() == Some("BUSY"))
        };
        eventually("Redis is busy", is_busy).await;
        let kill = || tell(&redis, &["SCRIPT", "KILL"]);
        assert_rides_through(&(redis.url() + rest), "Redis is busy", kill).await;
        assert!(script.join().unwrap().is_err());
    }
}

#[tokio::test]
#[ignore = "needs Redis 7"]
async fn a_loading_redis_does_not_stop_the_opening() {
    let mut arguments = vec!["--loading-process-events-interval-bytes", "1024"];
    arguments.extend(["--key-load-delay", "20000", "--rdbcompression", "no"]);
    let (source, redis) = (
        redis_with(&crate::failover::QUICK_SYNC),
        redis_with(&arguments),
    );
    // It takes minutes to load these, and the server answers between any two.
    let fill = "for i = 1, 10000 do redis.call('SET', i, string.rep('x', 1024)) end";
    tell(&source, &["EVAL", fill, "0"]);
    tell(
        &redis,
        &["REPLICAOF", "127.0.0.1", &source.port().to_string()],
    );
    let is_loading = || ask::<String>(&redis, &["INFO", "persistence"]).contains("\nloading:1");
    eventually("Redis is loading", is_loading).await;
    // The starter waits until a server has loaded, so this is a replica, which the endpoint hides.
    let declines: Filter = |words| (words[0] == "HELLO").then_some("-ERR unsupported command");
    let endpoint = Endpoint::filtering(slice::from_ref(&redis), declines);
    let place = Place::sqlite();
    let cache = open(place.open().await, config(&(endpoint.url() + "/3"))).await;
    assert_eq!(cache.add(&key(1), 2).await.unwrap(), 2);
    let cause = stats(&cache).last_error.unwrap();
    assert!(cause.message().contains("is loading"), "{cause}");
}

#[tokio::test]
#[ignore = "needs Redis 7"]
async fn a_redis_that_takes_no_writes_or_clients_for_a_while_is_waited_for() {
    let redis = redis();
    let client = redis::Client::open(redis.url()).unwrap();
    let mut admin = client.get_connection().unwrap();
    let mut set = |name, value: u32| {
        let mut command = redis::cmd("CONFIG");
        command.arg("SET").arg(name).arg(value);
        command.exec(&mut admin).unwrap();
    };
    for (name, usual) in [("min-replicas-to-write", 0), ("maxclients", 100)] {
        set(name, 1);
        assert_rides_through(&redis.url(), name, || set(name, usual)).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_command_that_is_renamed_is_named() {
    for command in [
        "MGET", "SET", "DEL", "PTTL", "TIME", "EVAL", "EVALSHA", "SELECT",
    ] {
        let redis = renaming(&[command]);
        for named in [command, "rename-command"] {
            assert_refused(&(redis.url() + "/1"), named).await;
        }
    }
    // Redis quotes the arguments of a command that it does not know.
    let redis = renaming(&["AUTH"]);
    assert_refused(&as_user(&redis.url(), "app"), "AUTH").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn commands_that_hosts_disable_are_not_needed() {
    let redis = renaming(&[
        "CLIENT", "CONFIG", "SCRIPT", "INFO", "HELLO", "PING", "KEYS",
    ]);
    assert_caches(&redis.url()).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_replica_is_refused_even_if_it_takes_writes() {
    let primary = redis();
    let port = primary.port().to_string();
    for read_only in ["yes", "no"] {
        let arguments = [
            "--replicaof",
            "127.0.0.1",
            &port,
            "--replica-read-only",
            read_only,
        ];
        let replica = redis_with(&arguments);
        assert_refused(&replica.url(), "name the primary").await;
        let silent = renaming(&["HELLO"]);
        tell(&silent, &["CONFIG", "SET", "replica-read-only", read_only]);
        let nobody = counter_check::servers::Proxy::to(&primary.url()).unwrap();
        nobody.refuse();
        tell(
            &silent,
            &["REPLICAOF", "127.0.0.1", &nobody.port().to_string()],
        );
        assert_refused(&silent.url(), "name the primary").await;
    }
}

/// The endpoint answers as Redis 5 does, and as Redis does to a client on another host.
#[tokio::test]
#[ignore = "needs Redis"]
async fn an_old_or_protected_redis_is_refused() {
    let redis = [redis()];
    let old = Endpoint::filtering(&redis, |words| {
        (words.iter_mut()).for_each(|word| *word = word.replace("KEEPTTL", "UNKNOWN"));
        (words[0] == "HELLO").then_some("-ERR unknown command `HELLO`")
    });
    assert_refused(&old.url(), "older than 6.0").await;
    let protected = Endpoint::filtering(&redis, |_| {
        Some("-DENIED Redis is running in protected mode because protected mode is enabled")
    });
    assert_refused(&protected.url(), "protected-mode").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_urls_options_reach_the_server() {
    let (redis, place) = (redis(), Place::sqlite());
    add_user(&redis, "app", &format!("{LEAST_RIGHTS} {DATABASE_RIGHTS}"));
    tell(
        &redis,
        &["ACL", "SETUSER", "open", "on", "nopass", "~*", "+@all"],
    );
    let options =
        "?username=app&password=hunter%2F2%40&db=2&protocol=3&client_name=web&prefix=app:";
    for (url, shown) in [
        (
            redis.url(),
            ["name=counter-store ", "db=0 ", "user=default"],
        ),
        (redis.url() + options, ["name=web ", "db=2 ", "user=app"]),
        (
            redis.url().replace("://", "://open@"),
            ["name=counter-store ", "db=0 ", "user=open"],
        ),
    ] {
        assert_caches(&url).await;
        let _cache = open(place.open().await, config(&url)).await;
        let clients: String = ask(&redis, &["CLIENT", "LIST"]);
        let is_ours = |line: &str| shown.iter().all(|field| line.contains(field));
        assert!(clients.lines().any(is_ours), "{url}: {clients}");
    }
}

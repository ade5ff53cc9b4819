//! Passwords, ACL users, prefixes and sockets.

use std::fs;

use crate::support::*;

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_acl_user_needs_only_its_prefix_and_a_few_commands() {
    let redis = redis();
    add_user(&redis, "app", LEAST_RIGHTS);
    assert_caches(&as_user(&redis.url(), "app")).await;
    let numbered = as_user(&(redis.url() + "/3"), "app");
    assert_refused(&numbered, DATABASE_RIGHTS).await;
    add_user(&redis, "app", &format!("{LEAST_RIGHTS} {DATABASE_RIGHTS}"));
    assert_caches(&numbered).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_set_up_that_can_never_work_is_refused_with_its_cause() {
    let redis = redis();
    let url = |user: &str, rest: &str| {
        format!(
            "redis://{user}:hunter%2F2%40@127.0.0.1:{}{rest}",
            redis.port()
        )
    };
    add_user(&redis, "app", &format!("{LEAST_RIGHTS} {DATABASE_RIGHTS}"));
    assert_refused(&url("nobody", ""), "password").await;
    assert_refused(&url("app", "?prefix=other:"), "prefix").await;
    assert_refused(&url("app", "/99?prefix=app:"), "database number").await;
    for command in ["mget", "set", "del", "pttl", "time", "eval", "evalsha"] {
        add_user(&redis, command, &format!("{LEAST_RIGHTS} -{command}"));
        assert_refused(&url(command, "?prefix=app:"), "may not use").await;
    }
    assert_eq!(names(&redis), [""; 0], "a probe left its keys");
    let as_sentinel = redis.url().replace("redis:", "redis+sentinel:") + "/main";
    assert_refused(&as_sentinel, "no Sentinel").await;
    let as_cluster = redis.url().replace("redis:", "redis+cluster:");
    assert_refused(&as_cluster, "not part of a Cluster").await;
    tell(&redis, &["CONFIG", "SET", "requirepass", "hunter2"]);
    assert_refused(&redis.url(), "password").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_key_starts_with_the_prefix() {
    let (redis, place) = (redis(), Place::sqlite());
    let prefixed = config(&redis.url()).prefix("shop 1/");
    let cache = open_trusting(place.open().await, prefixed).await;
    warm(&cache, &[key(1)]).await;
    let id = cache.store().records().unwrap().store_id().unwrap();
    assert_eq!(names(&redis), [format!("shop 1/v1:{id}:n::1")]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_unix_socket_works() {
    let redis = redis_with(&["--unixsocket", "redis.sock"]);
    let socket = redis.folder().join("redis.sock");
    assert_caches(&format!("redis+unix://{}?db=1", socket.display())).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_rotated_password_is_taken_without_a_restart() {
    let (redis, place) = (redis(), Place::sqlite());
    let file = redis.folder().join("password");
    let url = redis.url().replace("://", "://app@") + "?prefix=app:";
    let by_url = format!("{url}&password_file={}", file.display());
    assert_refused(&by_url, "password_file").await;
    add_user(&redis, "app", LEAST_RIGHTS);
    fs::write(&file, "hunter/2@\n").unwrap();
    assert_caches(&by_url).await;
    assert_refused(&format!("{by_url}&password=hunter2"), "keep one").await;

    let by_method = config(&url).ttl(SHORT_TTL).password_file(&file);
    let cache = open(place.open().await, by_method).await;
    tell(&redis, &["ACL", "SETUSER", "app", "resetpass", ">hunter3"]);
    assert!(ask::<u32>(&redis, &["CLIENT", "KILL", "USER", "app"]) > 0);
    cache.add(&key(1), 4).await.unwrap();
    let cause = stats(&cache).last_error.unwrap();
    assert!(cause.message().contains("refused the user or"), "{cause}");
    fs::write(&file, "hunter3").unwrap();
    assert_eq!(warm(&cache, &[key(1)]).await, [4]);
}

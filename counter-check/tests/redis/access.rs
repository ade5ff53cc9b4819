//! TLS, passwords, ACL users, prefixes and sockets.

use std::fs;

use counter_check::servers::{Kind, Server, ServerConfig};
use counter_core::ErrorKind;
use counter_redis::RedisCache;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::support::*;

/// The rules that docs/backends.md gives.
const LEAST_RIGHTS: &str = "~app:* +mget +set +del +pttl +time +eval +evalsha +select";

async fn assert_caches(url: &str) {
    let place = Place::sqlite();
    let cache = open(place.open().await, config(url).ttl(SHORT_TTL)).await;
    assert_eq!(warm(&cache, &[key(1)]).await, [0]);
    cache.add(&key(1), 3).await.unwrap();
    assert_eq!(warm(&cache, &[key(1)]).await, [3]);
    assert!(stats(&cache).last_error.is_none(), "{:?}", stats(&cache));
}

pub async fn assert_refused(url: &str, named: &str) {
    let place = Place::sqlite();
    let opened = RedisCache::open(place.open().await, config(url)).await;
    let error = opened.map(|cache| stats(&cache.into())).expect_err(url);
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.message().contains(named), "{url}: {error}");
    assert!(!format!("{error} {error:?}").contains("hunter"), "{error}");
}

fn add_user(redis: &Server, name: &str, rules: &str) {
    let mut words = vec!["ACL", "SETUSER", name, "on", ">hunter/2@"];
    words.extend(rules.split(' '));
    tell(redis, &words);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_acl_user_needs_only_its_prefix_and_a_few_commands() {
    let redis = redis();
    add_user(&redis, "app", LEAST_RIGHTS);
    let port = redis.port();
    assert_caches(&format!(
        "redis://app:hunter%2F2%40@127.0.0.1:{port}/3?prefix=app:"
    ))
    .await;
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
    add_user(&redis, "app", LEAST_RIGHTS);
    assert_refused(&url("nobody", ""), "password").await;
    assert_refused(&url("app", "?prefix=other:"), "prefix").await;
    assert_refused(&url("app", "/99?prefix=app:"), "database number").await;
    for command in ["mget", "set", "del", "pttl", "time", "eval", "evalsha"] {
        add_user(&redis, command, &format!("{LEAST_RIGHTS} -{command}"));
        assert_refused(&url(command, "?prefix=app:"), "may not use").await;
    }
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
    let id = cache.store().store_id().await.unwrap();
    assert_eq!(names(&redis), [format!("shop 1/v1:{id}:n::1")]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_unix_socket_works() {
    let redis = redis_with(&["--unixsocket", "redis.sock"]);
    let socket = redis.folder().join("redis.sock");
    assert_caches(&format!("redis+unix://{}?db=1", socket.display())).await;
}

/// An authority, and its certificate for 127.0.0.1, which serves clients too.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (authority.distinguished_name).push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let subject = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = subject.signed_by(&key, &issuer).unwrap();
        let files = Self(TempDir::new().unwrap());
        fs::write(files.path("ca"), issuer.pem()).unwrap();
        fs::write(files.path("cert"), certificate.pem()).unwrap();
        fs::write(files.path("key"), key.serialize_pem()).unwrap();
        files
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }

    /// The arguments of a server that speaks only TLS, and demands a client's certificate.
    fn arguments(&self) -> Vec<String> {
        let (ca, cert, key) = (self.path("ca"), self.path("cert"), self.path("key"));
        let ports = ["--port", "0", "--tls-port", "{port}"];
        let files = [
            "--tls-ca-cert-file",
            &ca,
            "--tls-cert-file",
            &cert,
            "--tls-key-file",
            &key,
        ];
        ports.into_iter().chain(files).map(str::to_owned).collect()
    }

    fn query(&self, authority: &Self) -> String {
        let (ca, cert, key) = (authority.path("ca"), self.path("cert"), self.path("key"));
        format!("?ca_file={ca}&cert_file={cert}&key_file={key}")
    }
}

fn tls_server(files: &Certificates) -> ServerConfig {
    ServerConfig::new(Kind::Redis).args(files.arguments())
}

#[tokio::test]
#[ignore = "needs Redis with TLS"]
async fn tls_checks_both_certificates() {
    let (files, strangers) = (Certificates::new(), Certificates::new());
    let redis = tls_server(&files).start().unwrap();
    let url = format!("rediss://127.0.0.1:{}", redis.port());
    assert_caches(&format!("{url}{}", files.query(&files))).await;

    let place = Place::sqlite();
    for query in [
        String::new(),
        files.query(&strangers),
        strangers.query(&files),
    ] {
        let cache = open(place.open().await, config(&format!("{url}{query}"))).await;
        cache.add(&key(1), 1).await.unwrap();
        let stats = stats(&cache);
        assert!(stats.bypassed && stats.failed_publishes == 1, "{stats:?}");
    }
    assert_refused(
        &format!("{url}?ca_file={}", files.path("missing")),
        "ca_file",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Redis with TLS"]
async fn tls_and_passwords_work_through_a_sentinel() {
    let files = Certificates::new();
    let primary = tls_server(&files).args(["--requirepass", "hunter2"]);
    let primary = primary.start().unwrap();
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main hunter2\n\
         requirepass hunter3\ntls-replication yes\n",
        primary.port()
    );
    let sentinel = tls_server(&files).redis_conf(watch).args(["--sentinel"]);
    let sentinel = sentinel.start().unwrap();
    let (port, query) = (sentinel.port(), files.query(&files));
    let url = format!("rediss+sentinel://:hunter2@127.0.0.1:{port}/main{query}");
    assert_caches(&format!("{url}&sentinel_password=hunter3")).await;
    assert_refused(&url, "password").await;
}

#[tokio::test]
#[ignore = "needs Redis with TLS"]
async fn tls_and_an_acl_user_work_on_a_cluster() {
    let files = Certificates::new();
    let settings = format!(
        "cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1\nunixsocket admin.sock\n\
         user app on >hunter2 {LEAST_RIGHTS} +ping +asking +cluster|slots\n"
    );
    let node = tls_server(&files).redis_conf(settings).start().unwrap();
    let socket = format!("unix://{}/admin.sock", node.folder().display());
    let mut admin = redis::Client::open(socket).unwrap();
    let slots = Vec::from_iter(0..16_384);
    redis::cmd("CLUSTER")
        .arg("ADDSLOTS")
        .arg(slots)
        .exec(&mut admin)
        .unwrap();
    eventually("the cluster is up", || {
        let report = redis::cmd("CLUSTER")
            .arg("INFO")
            .query::<String>(&mut admin);
        report.unwrap().contains("cluster_state:ok")
    })
    .await;
    let (port, query) = (node.port(), files.query(&files));
    let url = format!("rediss+cluster://app:hunter2@127.0.0.1:{port}{query}&prefix=app:");
    assert_caches(&url).await;
    assert_refused(&url.replace("hunter2", "hunter3"), "password").await;
}

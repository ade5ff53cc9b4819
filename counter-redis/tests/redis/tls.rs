//! TLS, on every topology.

use std::{env, fs, process::Command};

use counter_check::servers::{Kind, ServerConfig};
use counter_redis::RedisCache;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::support::*;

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

    let (ca, cert, key) = (files.path("ca"), files.path("cert"), files.path("key"));
    let spelled = format!("?ssl=true&ssl_ca_certs={ca}&ssl_certfile={cert}&ssl_keyfile={key}");
    assert_caches(&(redis.url() + &spelled)).await;
    for query in [String::new(), files.query(&strangers)] {
        assert_refused(&format!("{url}{query}"), "ca_file").await;
    }
    let by_name = url.replace("127.0.0.1", "localhost") + &files.query(&files);
    assert_refused(&by_name, "host name").await;
    assert_refused(&format!("{url}?ca_file={key}"), "no CERTIFICATE").await;

    // Under TLS 1.3 a server's refusal comes after the handshake, and may be only a hang-up.
    let place = Place::sqlite();
    for (url, named) in [
        (format!("{url}{}", strangers.query(&files)), "cert_file"),
        (redis.url(), "rediss://"),
    ] {
        let cause = match RedisCache::open(place.open().await, config(&url)).await {
            Ok(cache) => stats(&cache.into()).last_error.unwrap(),
            Err(error) => error,
        };
        assert!(cause.message().contains(named), "{cause}");
    }
    assert_refused(
        &format!("{url}?ca_file={}", files.path("missing")),
        "ca_file",
    )
    .await;
}

/// The system's roots are set by a variable, so the test runs itself again with it.
#[tokio::test]
#[ignore = "needs Redis with TLS"]
async fn a_ca_file_is_trusted_instead_of_the_systems_roots() {
    const URL: &str = "COUNTER_TEST_SYSTEM_TRUSTED_URL";
    if let Ok(url) = env::var(URL) {
        assert_caches(&url).await;
        let strangers = Certificates::new();
        let pinned = format!("{url}?ca_file={}", strangers.path("ca"));
        return assert_refused(&pinned, "invalid peer certificate").await;
    }
    let files = Certificates::new();
    let redis = tls_server(&files).args(["--tls-auth-clients", "no"]);
    let redis = redis.start().unwrap();
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--ignored", "a_ca_file_is_trusted_instead"]);
    again.env(URL, redis.url().replace("redis:", "rediss:"));
    let output = again.env("SSL_CERT_FILE", files.path("ca")).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[tokio::test]
#[ignore = "needs Redis with TLS"]
async fn rotated_certificates_are_taken_without_a_restart() {
    let (files, next, place) = (Certificates::new(), Certificates::new(), Place::sqlite());
    let mut redis = tls_server(&files).start().unwrap();
    let url = format!("rediss://127.0.0.1:{}{}", redis.port(), files.query(&files));
    let cache = open(place.open().await, config(&url).ttl(SHORT_TTL)).await;
    warm(&cache, &[key(1)]).await;
    for name in ["ca", "cert", "key"] {
        fs::copy(next.path(name), files.path(name)).unwrap();
    }
    redis.restart().unwrap();
    cache.add(&key(1), 2).await.unwrap();
    assert!(stats(&cache).last_error.is_some());
    assert_eq!(warm(&cache, &[key(1)]).await, [2]);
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
         user app on >hunter2 {LEAST_RIGHTS} {CLUSTER_RIGHTS}\n"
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

//! TLS to the SQL servers. Without the TLS feature of counter-sql these tests fail.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::Path,
    process::Command,
};

use counter_check::servers::{Kind, Proxy, Server, ServerConfig};
use counter_sql::SqlStore;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::databases::{Place, as_user, key, open, refusal, with_option};

/// Writes a file that a server can read, under whichever user it runs.
pub fn publish(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path.parent().unwrap(), fs::Permissions::from_mode(0o755)).unwrap();
    // PostgreSQL wants its key private. It runs as `nobody` if we are root.
    let _ = chown(path, Some(65_534), None);
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}

/// An authority (`ca`), an unrelated one (`other`), and a certificate for `localhost` (`cert`, `key`).
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        let [authority, _] = ["ca", "other"].map(|name| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, name);
            let authority =
                CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
            files.write(name, &authority.pem());
            authority
        });
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        files.write("cert", &params.signed_by(&key, &authority).unwrap().pem());
        files.write("key", &key.serialize_pem());
        files
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn write(&self, name: &str, text: &str) {
        publish(self.path(name).as_ref(), text);
    }

    fn copy(&self, from: &str, to: &str) {
        self.write(to, &fs::read_to_string(self.path(from)).unwrap());
    }

    /// A server that takes no connection without TLS, unless `rules` say otherwise.
    fn serve(&self, kind: Kind, is_required: bool) -> Server {
        let (certificate, key) = (self.path("cert"), self.path("key"));
        let config = ServerConfig::new(kind);
        let config = if kind == Kind::Postgres {
            let host = if is_required { "hostssl" } else { "host" };
            self.write(
                "hba",
                &format!("{host} all postgres all trust\nhostssl all all all scram-sha-256\n"),
            );
            config
                .setting("ssl", "on")
                .setting("hba_file", self.path("hba"))
                .setting("ssl_cert_file", certificate)
                .setting("ssl_key_file", key)
        } else {
            config
                .setting("ssl-cert", certificate)
                .setting("ssl-key", key)
                .setting("require-secure-transport", u8::from(is_required))
        };
        config.start().unwrap()
    }
}

const SPELLINGS: [&str; 7] = [
    "sslmode=require",
    "ssl=true",
    "tls=true",
    "useSSL=true",
    "sslMode=VERIFY_IDENTITY",
    "sslaccept=strict",
    "ssl=%7B%22rejectUnauthorized%22:true%7D",
];

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn no_spelling_of_tls_connects_in_plain_text() {
    for kind in [Kind::Postgres, Kind::Mysql] {
        let server = ServerConfig::new(kind)
            .setting("ssl", "off")
            .start()
            .unwrap();
        let place = Place::at(&server.url());
        for option in SPELLINGS {
            let why = refusal(place.config_via(&with_option(&place.url, option))).await;
            assert!(why.contains("TLS"), "{option}: {why}");
        }
        place.open().await;
    }
}

async fn only_the_named_authority_is_trusted(kind: Kind) {
    let files = Files::new();
    let server = files.serve(kind, true);
    let place = Place::at(&server.url());
    let by_name = place.url.replace("127.0.0.1", "localhost");
    let url = |url: &str, mode: &str, root: &str| {
        format!("{url}?sslmode={mode}&sslrootcert={}", files.path(root))
    };
    for (url, opens) in [
        (place.url.clone(), true),
        (format!("{}?ssl=true", place.url), true),
        (format!("{}?sslmode=disable", place.url), false),
        (format!("{by_name}?sslmode=verify-full"), false),
        (url(&place.url, "require", "ca"), true),
        (url(&place.url, "require", "other"), false),
        (url(&place.url, "verify-ca", "ca"), true),
        (url(&place.url, "verify-ca", "other"), false),
        (url(&place.url, "verify-full", "ca"), false),
        (url(&by_name, "verify-full", "ca"), true),
        (url(&by_name, "verify-full", "absent"), false),
    ] {
        let opened = SqlStore::open(place.config_via(&url)).await;
        assert_eq!(opened.is_ok(), opens, "{url}: {opened:?}");
    }

    // The system's authorities are read from the environment, so this needs a process of its own.
    let open_trusting_ca = |url: String| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args([
            "--exact",
            "tls::the_url_in_the_environment_opens",
            "--include-ignored",
        ]);
        test.env("SSL_CERT_FILE", files.path("ca"))
            .env(URL_TO_OPEN, url);
        test.output().unwrap().status.success()
    };
    assert!(open_trusting_ca(format!("{by_name}?sslmode=verify-full")));
    assert!(!open_trusting_ca(format!(
        "{}?sslmode=verify-ca",
        place.url
    )));
    assert!(!open_trusting_ca(url(&by_name, "verify-ca", "other")));

    files.copy("ca", "rotated");
    let proxy = Proxy::to(&place.url).unwrap();
    let (_, counters) = open(place.config_via(&url(&proxy.url(), "verify-ca", "rotated"))).await;
    for (root, is_trusted) in [("other", false), ("ca", true)] {
        files.copy(root, "rotated");
        proxy.cut();
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        assert_eq!(counters.get(&key(1)).await.is_ok(), is_trusted);
    }
}

const URL_TO_OPEN: &str = "COUNTER_TEST_URL_TO_OPEN";

/// The test above runs this with a URL of its own.
#[tokio::test]
async fn the_url_in_the_environment_opens() {
    let place = Place::sqlite();
    let url = std::env::var(URL_TO_OPEN).unwrap_or(place.url.clone());
    assert_eq!(
        open(place.config_via(&url))
            .await
            .1
            .add(&key(1), 1)
            .await
            .unwrap(),
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_trusts_only_the_named_authority() {
    only_the_named_authority_is_trusted(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB or MySQL"]
async fn mysql_trusts_only_the_named_authority() {
    only_the_named_authority_is_trusted(Kind::Mysql).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_self_signed_server_can_be_pinned_and_bound_to_the_login() {
    let (files, mut params) = (
        Files::new(),
        CertificateParams::new(["localhost".to_owned()]).unwrap(),
    );
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let pair = KeyPair::generate().unwrap();
    files.write("cert", &params.self_signed(&pair).unwrap().pem());
    files.write("key", &pair.serialize_pem());
    let server = files.serve(Kind::Postgres, false);
    let place = Place::at(&server.url());
    place
        .application()
        .await
        .run("CREATE ROLE app SUPERUSER LOGIN PASSWORD 'p/w'")
        .await;
    let options = format!(
        "sslmode=require&channel_binding=require&sslrootcert={}",
        files.path("cert")
    );
    open(place.config_via(&with_option(&as_user(&place.url, "app:p%2Fw"), &options))).await;
    // A login without a password binds nothing.
    let why = refusal(place.config_via(&with_option(&place.url, &options))).await;
    assert!(why.contains("channel binding"), "{why}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_certificate_of_version_1_stops_only_those_who_verify_it() {
    let files = Files::new();
    files.write("cert", include_str!("version-1.crt"));
    files.write("key", include_str!("version-1.key"));
    for (kind, is_required) in [(Kind::Postgres, true), (Kind::Mysql, false)] {
        let server = files.serve(kind, is_required);
        let place = Place::at(&server.url());
        assert_eq!(place.open().await.1.add(&key(1), 1).await.unwrap(), 1);
        let url = format!(
            "{}?sslmode=verify-ca&sslrootcert={}",
            place.url,
            files.path("cert")
        );
        let why = refusal(place.config_via(&url)).await;
        assert!(why.contains("version 1"), "{why}");
    }
}

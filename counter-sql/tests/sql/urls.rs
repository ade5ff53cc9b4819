//! The URLs that hosts and ORMs hand out.

use counter_check::servers::Kind;
use counter_core::ErrorKind;
use counter_sql::{SqlConfig, SqlStore};

use crate::databases::{Database, Place, key, on_databases, open, refusal, with_option};

on_databases!([
    the_options_of_other_tools_work,
    an_option_that_cannot_be_honoured_is_refused_without_its_value,
] on postgres, mysql);

async fn the_options_of_other_tools_work(place: Place) {
    let (schemes, options) = match place.database {
        Database::Postgres => (
            ["postgresql", "jdbc:postgresql", "postgresql+psycopg2"],
            [
                "schema=public&connection_limit=1&pool_timeout=30&pgbouncer=true",
                "sslmode=prefer&channel_binding=prefer&supa=base-pooler.x&connect_timeout=30",
                "ApplicationName=shop&targetServerType=primary&prepareThreshold=0",
                "target_session_attrs=read-write&keepalives=1&keepalives_idle=30&gssencmode=disable",
                "encoding=unicode&pool=5&sslmode=allow&ssl_min_protocol_version=TLSv1.2",
            ],
        ),
        _ => (
            ["mariadb", "jdbc:mysql", "mysql+pymysql"],
            [
                "charset=utf8mb4&parseTime=True&loc=Local&timeout=30s",
                "useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=Asia/Shanghai&rewriteBatchedStatements=true&characterEncoding=UTF-8",
                "reconnect=true&connectTimeout=30000&tls=preferred",
                "charset=utf8&collation=utf8_general_ci&timezone=%2B08:00",
                "statement-cache-capacity=0&connection_limit=2",
            ],
        ),
    };
    let rest = place.url.split_once(':').unwrap().1;
    for (count, (scheme, options)) in (1..).zip(schemes.iter().cycle().zip(options)) {
        let url = with_option(&format!("{scheme}:{rest}"), options);
        let (_, counters) = open(place.config_via(&url)).await;
        assert_eq!(
            counters.add(&key("🎉"), 1).await.unwrap(),
            count,
            "{options}"
        );
    }
}

async fn an_option_that_cannot_be_honoured_is_refused_without_its_value(place: Place) {
    for (option, cause) in [
        ("sslpassword=hunter2", "sslpassword"),
        ("Pwd=hunter2", "Pwd"),
        ("sslmode=hunter2", "verify-full"),
        ("target_session_attrs=standby", "target_session_attrs"),
        ("charset=latin1", "utf8"),
        ("sslmode=disable&ssl=true", "both off and on"),
        ("sslkey=hunter2", "sslcert"),
        ("connection_limit=0", "max_connections"),
        ("hunter2@host/db", "percent-encode"),
    ] {
        let config = place.config_via(&with_option(&place.url, option));
        let why = refusal(config.clone()).await;
        assert!(
            why.contains(cause) && !why.contains("hunter2"),
            "{option}: {why}"
        );
        assert_eq!(
            SqlStore::open(config).await.unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
}

#[tokio::test]
async fn a_password_that_starts_with_a_question_mark_is_not_quoted() {
    let why = refusal(SqlConfig::new("postgres://u:?hunter2=x@127.0.0.1:0/d")).await;
    assert!(
        why.contains("percent-encode") && !why.contains("hunter2"),
        "{why}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_statement_timeout_in_the_url_is_the_deadline() {
    let place = Place::shared(Kind::Postgres);
    place.open().await.1.add(&key(1), 1).await.unwrap();
    let url = with_option(&place.url, "options=-c%20statement_timeout%3D300ms");
    let hour = std::time::Duration::from_secs(3_600);
    let (_, counters) = open(place.config_via(&url).deadline(hour)).await;
    let mut holder = place.begin().await;
    holder.run("UPDATE @values SET value = value").await;
    assert!(counters.add(&key(1), 1).await.is_err());
}

//! The URLs that hosts and ORMs hand out.

use counter_core::ErrorKind;
use counter_sql::SqlStore;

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
                "encoding=unicode&pool=5&sslmode=allow",
            ],
        ),
        _ => (
            ["mariadb", "jdbc:mysql", "mysql+pymysql"],
            [
                "charset=utf8mb4&parseTime=True&loc=Local",
                "useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC&characterEncoding=UTF-8",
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

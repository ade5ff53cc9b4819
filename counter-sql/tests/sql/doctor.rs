//! `SqlConfig::examine`.

use counter_core::{Finding, Severity};

use crate::databases::{Database, Place, as_user, key, on_databases, refusal};

on_databases!([it_creates_no_store_and_passes_a_sound_one] on sqlite, postgres, mysql);

mod accounts {
    use super::it_names_each_missing_right;
    super::on_databases!([it_names_each_missing_right] on postgres, mysql);
}

fn troubles(findings: Vec<Finding>) -> Vec<Finding> {
    assert!(
        findings
            .iter()
            .all(|it| it.remedy().is_some() == (it.severity() != Severity::Fine))
    );
    findings
        .into_iter()
        .filter(|it| it.severity() != Severity::Fine)
        .collect()
}

async fn it_creates_no_store_and_passes_a_sound_one(place: Place) {
    let found = troubles(place.config().examine().await);
    assert_eq!(found.len(), 1, "{found:?}");
    assert!(found[0].message().contains("no store"), "{found:?}");
    assert!(
        refusal(place.config().create_missing(false))
            .await
            .contains("no store")
    );
    assert_eq!(place.folder.path().read_dir().unwrap().count(), 0);

    let (store, counters) = place.open().await;
    assert!(store.was_created() && !place.open().await.0.was_created());
    counters.add(&key(1), 7).await.unwrap();
    let findings = place.config().examine().await;
    for check in ["version", "durability", "store", "privileges"] {
        assert!(
            findings.iter().any(|it| it.check() == check),
            "{findings:?}"
        );
    }
    assert_eq!(troubles(findings), []);
    assert_eq!(
        (
            counters.get(&key(1)).await.unwrap(),
            place.count("writers").await
        ),
        (7, 0)
    );
}

async fn it_names_each_missing_right(place: Place) {
    place.open().await;
    let (create, user) = match place.database {
        Database::Postgres => ("CREATE ROLE @u LOGIN", "@u"),
        _ => ("CREATE USER @u~'127.0.0.1'", "@u~'127.0.0.1'"),
    };
    let mut administrator = place.application().await;
    administrator.run(create).await;
    for table in [
        "meta",
        "values",
        "members",
        "tokens",
        "writers",
        "holds",
        "sweep",
        "reservations",
        "pending",
        "consumers",
        "marks",
    ] {
        let delete = if table == "tokens" { "" } else { ", DELETE" };
        administrator
            .run(&format!(
                "GRANT SELECT, INSERT, UPDATE{delete} ON @{table} TO {user}"
            ))
            .await;
    }
    let config = place.config_via(&as_user(&place.url, &format!("{}u", place.prefix)));
    let found = troubles(config.examine().await);
    assert_eq!(found.len(), 1, "{found:?}");
    let message = found[0].message();
    assert!(
        message.contains("denied DELETE on")
            && message.ends_with("tokens")
            && !message.contains(','),
        "{message}"
    );
    let elsewhere = config.table_prefix(format!("{}new_", place.prefix));
    let found = troubles(elsewhere.examine().await);
    assert!(found[1].message().contains("may not create"), "{found:?}");
}

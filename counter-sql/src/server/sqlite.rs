use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{
    Durability, Error, Finding, Result,
    commit::{Failure, Step},
    protocol::{Settings, redact_url},
};

use super::{
    facts::{Server, is_older},
    product::{Located, Product, Wanted},
};
use crate::{
    address::Address,
    dialect::{Dialect, sqlite::SQLITE},
    link::{Borrowed, Link, row, rows},
    wire::{Connector, OwnedWire},
};

const OLDEST: &str = "3.42";
const OLDEST_WITHOUT_CORRUPTION: &str = "3.51.3";

pub(super) struct Sqlite;

#[async_trait]
impl Product for Sqlite {
    fn dialect(&self) -> &'static Dialect {
        &SQLITE
    }

    fn address(&self, settings: &Settings) -> Result<Address> {
        Ok(Address {
            shown: redact_url(&settings.url),
            ..Address::default()
        })
    }

    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    fn connector(&self, _: &Arc<Address>, settings: &Settings) -> Result<Box<dyn Connector>> {
        #[cfg(not(feature = "sqlite"))]
        return Err(SQLITE.scheme.missing_feature());
        #[cfg(feature = "sqlite")]
        Ok(Box::new(crate::sqlx09::sqlite::SqliteConnector::new(
            &settings.url,
            settings.create_missing != Some(false),
        )?))
    }

    async fn inspect(&self, wire: &mut dyn OwnedWire, _: &Wanted<'_>) -> Step<Server> {
        inspect(&mut Borrowed::new(wire, &SQLITE)).await
    }

    async fn locate(
        &self,
        link: &mut dyn Link,
        _: &mut Server,
        _: &Settings,
        located: &mut Located,
    ) -> Step<()> {
        let sql = "SELECT name FROM sqlite_schema WHERE type = 'table'";
        let (names, ours) = (rows(link, sql, &[]).await?, located.bare_names());
        located
            .present
            .extend(names.into_iter().filter(|name| ours.contains(name)));
        Ok(())
    }

    /// A snapshot that cannot be written is read in whatever journal mode it has.
    async fn prepare(&self, link: &mut dyn Link, server: &mut Server) -> Step<()> {
        let switched = row::<String>(link, "PRAGMA journal_mode = WAL").await;
        server.is_read_only = self.is_read_only_file(link).await?;
        if server.is_read_only {
            return Ok(());
        }
        match &*switched? {
            "wal" | "memory" => Ok(()),
            mode => Err(Failure::Rejected(Error::invalid(format!(
                "SQLite stays in the journal mode {mode:?}, as this `vfs` or file system lacks the locks \
                 and shared memory that several connections need; use the default vfs on a local disk"
            )))),
        }
    }

    /// Tries a write, and takes it back.
    async fn is_read_only_file(&self, link: &mut dyn Link) -> Step<bool> {
        let tried = link
            .execute(&"BEGIN; PRAGMA user_version = 0; ROLLBACK".into())
            .await;
        if tried.is_err() {
            let _ = link.execute(&"ROLLBACK".into()).await;
        }
        match tried {
            Err(Failure::Rejected(_)) => Ok(true),
            // Only a file that can be written is ever busy for a writer.
            Ok(_) | Err(Failure::Conflict(_)) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    fn may_create(&self, _: &Located) -> String {
        "SELECT 1".to_owned()
    }
}

async fn inspect(link: &mut dyn Link) -> Step<Server> {
    let mut server = Server::new(&SQLITE);
    let sql = format!("SELECT sqlite_version(), {}", SQLITE.file);
    let (version, file): &(String, String) = &row(link, &sql).await?;
    // The application's lock file decides which SQLite is linked.
    if server.judge_version("SQLite", version, OLDEST)
        && is_older(version, OLDEST_WITHOUT_CORRUPTION)
    {
        let message = format!("SQLite before {OLDEST_WITHOUT_CORRUPTION} can corrupt a busy file");
        (server.findings).push(Finding::warning(
            "version",
            message,
            "update libsqlite3-sys",
        ));
    }
    match file.is_empty() {
        true => {
            server.durability = Durability::Volatile;
            let message = "the database is in memory, and keeps nothing after it is closed";
            server.findings.push(Finding::fine("durability", message));
        }
        false => server.judge_durability([]),
    }
    Ok(server)
}

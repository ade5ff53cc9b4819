use counter_core::{Durability, Finding};

use super::{Server, is_older};
use crate::{
    protocol::Step,
    sql::{
        Dialect,
        wire::{self, Wire},
    },
};

const OLDEST: &str = "3.42";
const OLDEST_WITHOUT_CORRUPTION: &str = "3.51.3";

pub(super) async fn inspect(wire: &mut dyn Wire) -> Step<Server> {
    let mut server = Server::new(Dialect::Sqlite);
    let sql = "SELECT sqlite_version(), file FROM pragma_database_list WHERE name = 'main'";
    let texts = wire::row(wire, sql, 2, 0).await?.texts;
    let (version, file) = (&texts[0], &texts[1]);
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

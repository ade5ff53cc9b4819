//! Refuses what Redis cannot serve, before opening could make a store.

use counter_store::{Error, ErrorKind, Partitions, Result};

use crate::{
    arguments::{Command, StoreCommand},
    options::Stack,
    retry::{self, Repeating},
    store::DEADLINE,
};

pub async fn check(command: &Command, stack: &Stack) -> Result<()> {
    let needs_sql = |command: &str, why: &str| {
        format!("`counter {command}` needs a SQL database, and the store is Redis; {why}")
    };
    let message = match command {
        _ if stack.has_escrow() => {
            "Redis as the store grants no escrow; without --escrow and COUNTER_ESCROW, \
                                    capped adds go straight to it"
                .into()
        }
        Command::Schema => needs_sql("schema", "the first write makes its keys"),
        Command::Migrate { .. } => needs_sql("migrate", "it has no tables to upgrade"),
        Command::OnStore(StoreCommand::View(_)) => {
            needs_sql("view", "`counter top` sorts by value")
        }
        Command::OnStore(StoreCommand::Index { .. }) => {
            needs_sql("index", "`counter top` works without one")
        }
        Command::OnStore(StoreCommand::Reconcile(_)) => needs_sql(
            "reconcile",
            "save the query's rows as CSV for `counter import --overwrite`",
        ),
        Command::OnStore(StoreCommand::Count(count)) if count.resume || count.follow => {
            let (config, deadline) = (stack.database.redis(), stack.deadline.unwrap_or(DEADLINE));
            match retry::persist(deadline, Repeating::IsHarmless, || config.partitions()).await? {
                Partitions::ONE => return Ok(()),
                many => format!(
                    "--resume and --follow need a store with one partition, as a file's position moves in one \
                     batch with its counts, and here there are {}; use a store of its own, made with partitions=1 in its URL",
                    many.count()
                ),
            }
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Unsupported, message))
}

//! Opens the store for a command.

use std::time::Duration;

use anyhow::Result;
use counter_store::{Config, Counters, ErrorKind, SqlStore, WriteBehindConfig};

use crate::{
    bottom::Bottom,
    options::Stack,
    retry::{self, Repeating},
    stderr,
};

pub const DEADLINE: Duration = Duration::from_secs(10);
/// After a restart of its server, PgBouncer by default lets nobody in for 15 seconds.
const COUNT_PATIENCE: Duration = Duration::from_secs(60);

/// What a command opens the store for.
#[derive(PartialEq)]
pub enum Purpose {
    Read,
    /// It changes what is there, and has no adds to buffer.
    Change,
    /// The same, and it may be the first to write.
    Fill,
    /// It adds once to a counter of this name.
    Add(String),
    /// It adds to counters of this name for as long as its input lasts.
    Count(String),
}

impl Stack {
    fn buffer(&self, deadline: Duration) -> WriteBehindConfig {
        self.write_behind
            .clone()
            .unwrap_or_default()
            .deadline(deadline)
    }

    /// The settings under which a command that adds nothing stores what dead processes left.
    pub fn recovery(&self) -> WriteBehindConfig {
        self.buffer(self.deadline.unwrap_or(DEADLINE))
    }

    pub async fn open(&self, purpose: &Purpose) -> Result<Store> {
        let deadline = self.deadline.unwrap_or(DEADLINE);
        let store = match purpose {
            Purpose::Add(name) => {
                self.open_with(purpose, self.buffer_for(name, deadline), deadline)
                    .await
            }
            Purpose::Count(name) => {
                let patience = self.deadline.unwrap_or(COUNT_PATIENCE);
                let open = || self.open_with(purpose, self.buffer_for(name, patience), patience);
                // A mistyped address should not take the whole patience to show.
                retry::persist(deadline, Repeating::IsHarmless, open).await
            }
            Purpose::Read | Purpose::Change | Purpose::Fill => {
                self.open_with(purpose, None, deadline).await
            }
        };
        // Whatever became of the opening, the command itself has done nothing.
        Ok(store.map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => error.with_kind(ErrorKind::NotApplied),
            _ => error,
        })?)
    }

    /// The write-behind of a command that adds to `name`, if any option asks for it.
    fn buffer_for(&self, name: &str, deadline: Duration) -> Option<WriteBehindConfig> {
        let buffer = self.write_behind.as_ref().map(|_| self.buffer(deadline))?;
        Some(match self.max_hold(name) {
            Some(most) => buffer.escrow(name, most),
            None => buffer,
        })
    }

    async fn open_with(
        &self,
        purpose: &Purpose,
        buffer: Option<WriteBehindConfig>,
        patience: Duration,
    ) -> counter_store::Result<Store> {
        // A mistyped path or prefix must not read as a store that is empty.
        let config = self
            .database
            .clone()
            .create_missing(!matches!(purpose, Purpose::Read | Purpose::Change));
        let config = buffer.into_iter().fold(config, Config::write_behind);
        let (counters, bottom) = Bottom::open(&config).await?;
        if let Some(place) = bottom.created_in() {
            stderr::say(format_args!(
                "created a new store, as there was none in {place}"
            ));
        }
        tracing::info!(guarantee = ?counters.guarantee(), "the store is open");
        // Listings see only what is stored, and a recovered journal may hold more.
        if counters.stats().write_behind.is_some() {
            counters.flush().await?;
        }
        Ok(Store {
            counters,
            bottom,
            patience,
            max_hold: match purpose {
                Purpose::Add(name) | Purpose::Count(name) => self.max_hold(name),
                Purpose::Read | Purpose::Change | Purpose::Fill => None,
            },
        })
    }
}

pub struct Store {
    pub counters: Counters,
    /// How long `count` goes on without progress.
    pub patience: Duration,
    pub max_hold: Option<i64>,
    pub bottom: Bottom,
}

impl Store {
    /// Waits for the write-behind processes that are alive, and warns of those that are not.
    pub async fn wait_for_live_writers(&self) -> Result<()> {
        self.counters.flush().await?;
        let laggards = self.counters.wait_for_writers().await?;
        let dead = laggards.require_live().map_err(|error| {
            let message = format!(
                "{}; nothing has changed, and --no-wait goes ahead",
                error.message()
            );
            counter_store::Error::new(error.kind(), message)
        })?;
        for writer in dead {
            stderr::say(format_args!(
                "warning: {writer} is silent, and any adds that it still has will land later"
            ));
        }
        Ok(())
    }

    pub fn is_buffered(&self) -> bool {
        self.counters.stats().write_behind.is_some()
    }

    /// The database under the stack.
    pub fn sql(&self) -> Result<&SqlStore> {
        self.bottom.sql()
    }
}

//! The list of tables. A new one is added here, and nowhere else outside its own file.

use counter_core::{
    commit::{Step, Wait},
    rules::{Effects, Loaded, Wanted},
};

use super::{
    adds::Adds,
    consumers::{self, Consumers},
    holds::{self, Holds},
    layout::{Layout, Table},
    look::Look,
    marks::{self, Marks},
    members::{self, Members},
    meta,
    names::Names,
    pending::{self, PendingAdds},
    reservations::{self, Reservations},
    sweep::{self, Sweep},
    tokens::{self, Tokens},
    values::{self, Values},
    writers::{self, Writers},
};
use crate::{dialect::Dialect, link::Link};

/// The meta table comes last, so that a store which has its row is whole.
pub(crate) const TABLES: [Table; 11] = [
    values::TABLE,
    members::TABLE,
    tokens::TABLE,
    writers::TABLE,
    holds::TABLE,
    sweep::TABLE,
    reservations::TABLE,
    consumers::TABLE,
    marks::TABLE,
    pending::TABLE,
    meta::TABLE,
];

/// The script that makes the tables, and their schema too if it `lacks_schema`. It can be run again.
pub(crate) fn definition(dialect: &Dialect, names: &Names, lacks_schema: bool) -> String {
    let schema = names
        .quoted_schema()
        .filter(|_| lacks_schema && dialect.definitions.can_create_schema);
    let schema = schema.map(|it| format!("CREATE SCHEMA IF NOT EXISTS {it};\n"));
    schema
        .into_iter()
        .chain(TABLES.map(|it| (it.definition)(dialect, names)))
        .collect()
}

/// The statements that load and store, built once.
pub(crate) struct Tables {
    pub(crate) values: Values,
    pub(crate) adds: Adds,
    pub(crate) look: Look,
    pub(crate) members: Members,
    pub(crate) tokens: Tokens,
    pub(crate) writers: Writers,
    pub(crate) reservations: Reservations,
    pub(crate) pending: PendingAdds,
    pub(crate) consumers: Consumers,
    pub(crate) marks: Marks,
    holds: Holds,
    sweep: Sweep,
}

impl Tables {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self {
            values: Values::new(layout),
            adds: Adds::new(layout),
            look: Look::new(layout),
            members: Members::new(layout),
            tokens: Tokens::new(layout),
            writers: Writers::new(layout),
            reservations: Reservations::new(layout),
            pending: PendingAdds::new(layout),
            consumers: Consumers::new(layout),
            marks: Marks::new(layout),
            holds: Holds::new(layout),
            sweep: Sweep::new(layout),
        }
    }

    pub(crate) async fn load(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        wanted: &Wanted,
    ) -> Step<Loaded> {
        let mut loaded = Loaded::default();
        match wanted {
            Wanted::NewWriter(id) => {
                let id = self.writers.insert(link, *id).await?;
                loaded.writer = self.writers.load(link, id).await?;
            }
            Wanted::Writer(id) => loaded.writer = self.writers.load(link, *id).await?,
            Wanted::AllHolds(id) => loaded.holds = self.holds.of_writer(link, *id).await?,
            Wanted::Holds(id, keys) => {
                loaded.holds = self.holds.lock(link, wait, *id, keys).await?
            }
            Wanted::Tokens(tokens) => loaded.tokens = self.tokens.load(link, wait, tokens).await?,
            Wanted::Counters(keys) => loaded.counters = self.values.load(link, wait, keys).await?,
            Wanted::MembersAfter(after, limit) => {
                loaded.members = self.members.after(link, after, *limit).await?
            }
            Wanted::Reservations(names) => {
                loaded.reservations = self.reservations.load(link, wait, names).await?
            }
            Wanted::Due(keys, limit) => {
                loaded.reservations = self.reservations.due(link, wait, keys, *limit).await?
            }
            Wanted::Pending(numbers) => loaded.pending = self.pending.load(link, numbers).await?,
            Wanted::Consumer(consumer) => {
                loaded.consumer = self.consumers.load(link, wait, consumer).await?
            }
            Wanted::Marks(consumer, keys) => {
                loaded.marks = self.marks.load(link, consumer, keys).await?
            }
            Wanted::Members(members) => {
                loaded.members = self.members.load(link, wait, members).await?
            }
        }
        Ok(loaded)
    }

    pub(crate) async fn store(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        effects: &Effects,
    ) -> Step<()> {
        self.values.store(link, wait, effects).await?;
        self.members.store(link, &effects.members).await?;
        self.reservations.store(link, &effects.reservations).await?;
        self.pending.delete(link, &effects.folded).await?;
        self.tokens.store(link, effects).await?;
        self.sweep.store(link, &effects.sweep).await?;
        self.holds.store(link, &effects.holds).await?;
        if let Some(change) = &effects.feed {
            self.marks.store(link, change).await?;
            self.consumers.store(link, change).await?;
        }
        self.writers.store(link, effects.writer.as_ref()).await
    }
}

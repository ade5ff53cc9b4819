//! The stores and recipes that can be explored.

use std::{fmt, str::FromStr};

use counter_core::{Error, Result};
use counter_memory::JournalMode;

use super::{
    bug::Bug,
    scenario::{COPY, Operation, Scenario},
    stack::Stack,
};
use crate::recipes::Flush;

/// A shipped store, or a recipe, that the explorer can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    name: &'static str,
    pub(super) stack: Stack,
    pub(super) bug: Option<Bug>,
}

impl Subject {
    /// Every subject: the shipped stores, and then the recipes.
    pub fn all() -> Vec<Self> {
        let (written, synced) = (Some(JournalMode::Written), Some(JournalMode::Synced));
        let all = [
            ("sql", Stack::Sql),
            ("sql-locked", Stack::LockedSql),
            ("cache", Stack::Cache),
            ("write-behind", Stack::WriteBehind(None)),
            ("write-behind-written", Stack::WriteBehind(written)),
            ("write-behind-synced", Stack::WriteBehind(synced)),
            ("write-behind-cache", Stack::WriteBehindOverCache),
            ("escrow", Stack::Escrow(None)),
            ("escrow-written", Stack::Escrow(written)),
            ("escrow-synced", Stack::Escrow(synced)),
            ("redis", Stack::Redis(1)),
            ("redis-2", Stack::Redis(2)),
            ("write-behind-redis", Stack::WriteBehindOverRedis(1, None)),
            ("write-behind-redis-2", Stack::WriteBehindOverRedis(2, None)),
            ("journal-redis", Stack::WriteBehindOverRedis(1, written)),
            ("journal-redis-2", Stack::WriteBehindOverRedis(2, written)),
            ("recipe-a", Stack::CountedCache),
            ("recipe-b", Stack::Buffer(Flush::ThenReload)),
            ("recipe-c", Stack::Buffer(Flush::ReloadAndRotate)),
            ("recipe-d", Stack::Buffer(Flush::AbsoluteTotals)),
            ("recipe-e", Stack::Buffer(Flush::AtThreshold(3))),
            ("recipe-f", Stack::BlindRetry),
        ];
        all.map(|(name, stack)| Self {
            name,
            stack,
            bug: None,
        })
        .into()
    }

    /// Stores with a deliberate bug, which are explored only by name.
    fn sabotaged() -> [Self; 23] {
        let all = [
            (
                "bug-ending-forgotten",
                Stack::LockedSql,
                Bug::EndingForgotten,
            ),
            (
                "bug-deadline-ignored",
                Stack::LockedSql,
                Bug::DeadlineIgnored,
            ),
            ("bug-nothing-due", Stack::LockedSql, Bug::NothingDue),
            ("bug-fold-unchecked", Stack::Sql, Bug::FoldUnchecked),
            ("bug-fold-by-cursor", Stack::Sql, Bug::FoldByCursor),
            ("bug-members-unseen", Stack::LockedSql, Bug::MembersUnseen),
            ("bug-delivery-unmarked", Stack::Sql, Bug::DeliveryUnmarked),
            (
                "bug-late-acknowledgement",
                Stack::Sql,
                Bug::LateAcknowledgementIgnored,
            ),
            ("bug-bounds-ignored", Stack::Sql, Bug::BoundsIgnored),
            ("bug-token-ignored", Stack::Sql, Bug::UsedTokenIgnored),
            ("bug-loan-ignored", Stack::Escrow(None), Bug::LoanIgnored),
            (
                "bug-decline-ignored",
                Stack::WriteBehind(None),
                Bug::DeclineIgnored,
            ),
            ("bug-witness-ignored", Stack::Cache, Bug::WitnessIgnored),
            ("bug-publish-unvouched", Stack::Cache, Bug::PublishUnvouched),
            ("bug-witness-kept", Stack::Cache, Bug::WitnessKept),
            (
                "bug-barrier-hasty",
                Stack::WriteBehind(None),
                Bug::RequestTakenAsMet,
            ),
            (
                "bug-expectations-ignored",
                Stack::Redis(1),
                Bug::ExpectationsIgnored,
            ),
            ("bug-blind-resend", Stack::Redis(1), Bug::BlindResend),
            (
                "bug-counters-outlive-failover",
                Stack::Redis(1),
                Bug::CountersOutliveFailover,
            ),
            (
                "bug-mark-ignored",
                Stack::WriteBehindOverRedis(2, None),
                Bug::MarkIgnored,
            ),
            (
                "bug-previous-mark-hidden",
                Stack::WriteBehindOverRedis(2, None),
                Bug::PreviousMarkHidden,
            ),
            (
                "bug-silent-reconnect",
                Stack::LockedSql,
                Bug::SilentReconnect,
            ),
            (
                "bug-rewrite-forgotten",
                Stack::WriteBehind(Some(JournalMode::Synced)),
                Bug::RewriteForgotten,
            ),
        ];
        all.map(|(name, stack, bug)| Self {
            name,
            stack,
            bug: Some(bug),
        })
    }

    /// As the command spells it.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it is one of the recipes, which are meant to be caught.
    pub fn is_recipe(self) -> bool {
        use Stack::*;
        matches!(self.stack, CountedCache | Buffer(_) | BlindRetry)
    }

    /// Checks that it can run the scenario.
    ///
    /// # Errors
    /// If its store is Redis, and the scenario needs a SQL database.
    pub fn admits(self, scenario: &Scenario) -> Result<()> {
        use Operation::{Backup, InTransaction, RecordIn, Restore};
        let needs_sql = scenario.process_numbers().contains(&COPY)
            || (scenario.steps()).any(|(_, it)| {
                matches!(
                    it,
                    InTransaction { .. } | RecordIn { .. } | Backup | Restore
                )
            });
        match needs_sql && self.stack.partitions().is_some() {
            true => Err(Error::invalid(format!(
                "{self} has no SQL database, which commit, rollback, backup, restore and the process copy need"
            ))),
            false => Ok(()),
        }
    }
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let subjects = [&Self::all()[..], &Self::sabotaged()].concat();
        crate::names::find("subject", name, subjects, |it| it.name)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

//! What one look found, by key.

use std::hash::{DefaultHasher, Hash, Hasher};

use counter_core::{Key, Result};
use serde::{Deserialize, Serialize};

use super::spool::Spool;

/// [`Difference::other_writes`] of the counter `t`.
pub(super) const OTHER_WRITES: &str =
    "CASE WHEN t.created_ms IS NULL THEN -1 ELSE t.version - COALESCE(t.joint_writes, 0) END";

/// A counter whose value or members are not what the query gives.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Difference {
    /// Encoded, so it sorts as keys do.
    pub(super) key: String,
    /// With its pending adds.
    pub(super) value: i128,
    pub(super) true_value: i64,
    /// Whether the query gave a row for it. If not, its true value is taken for 0.
    pub(super) has_row: bool,
    pub(super) version: u64,
    /// Changes with every write that does not commit with its rows; -1 while the counter is absent.
    pub(super) other_writes: i64,
    /// How many members it has, in a recount of values alone.
    pub(super) members: u64,
    pub(super) wrong: WrongMembers,
    /// Where those start in [`Differences::members`].
    pub(super) position: u64,
}

/// A member who has a row and is not stored, or the other way round.
#[derive(Hash, Serialize, Deserialize)]
pub(super) struct WrongMember {
    pub(super) member: String,
    /// The time of joining, if it is stored. One who leaves and joins again has another.
    pub(super) joined: Option<i64>,
}

/// Stands for a list that may be too long for memory.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct WrongMembers {
    pub(super) lacking: u64,
    pub(super) surplus: u64,
    digest: u64,
}

impl WrongMembers {
    pub(super) fn count(&self) -> u64 {
        self.lacking + self.surplus
    }

    pub(super) fn note(&mut self, wrong: &WrongMember) {
        self.lacking += u64::from(wrong.joined.is_none());
        self.surplus += u64::from(wrong.joined.is_some());
        let mut hasher = DefaultHasher::new();
        (self.digest, wrong).hash(&mut hasher);
        self.digest = hasher.finish();
    }
}

impl Difference {
    pub(super) fn key(&self) -> Result<Key> {
        Key::decode(&self.key)
    }

    pub(super) fn missing(&self) -> i128 {
        i128::from(self.true_value) - self.value
    }

    pub(super) fn is_below_members(&self) -> bool {
        self.members > 0 && i128::from(self.true_value) < self.members.into()
    }

    /// A pending add that would overflow is about to be dropped, so such a difference cannot last.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        i64::try_from(self.value).is_ok()
            && (&self.key, self.missing(), self.other_writes, self.wrong)
                == (&other.key, other.missing(), other.other_writes, other.wrong)
    }
}

pub(super) struct Differences {
    pub(super) counters: Spool<Difference>,
    pub(super) members: Spool<WrongMember>,
    /// How many counters have no row.
    pub(super) absent: usize,
}

impl Differences {
    pub(super) fn new() -> Self {
        Self {
            counters: Spool::new(),
            members: Spool::new(),
            absent: 0,
        }
    }

    pub(super) fn push(&mut self, difference: &Difference) -> Result<()> {
        self.absent += usize::from(!difference.has_row);
        self.counters.push(difference)
    }

    pub(super) fn any(&mut self, is_it: impl Fn(&Difference) -> bool) -> Result<bool> {
        let mut all = self.counters.read()?;
        let found = all.find(|it| it.as_ref().map_or(true, &is_it));
        Ok(found.transpose()?.is_some())
    }
}

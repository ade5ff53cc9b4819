//! What the statements of every table are made from.

use std::time::Duration;

use counter_core::{
    StoreId,
    limits::{ID_BYTES, NAME_BYTES, PERIOD_BYTES},
};

use super::names::Names;
use crate::dialect::{Dialect, Program};

pub(crate) struct Table {
    /// What follows the prefix in its name.
    pub(crate) suffix: &'static str,
    /// Any integer column, for a statement that only tries the account's rights.
    pub(crate) int_column: &'static str,
    /// The script that makes it. It can be run again.
    pub(crate) definition: fn(&Dialect, &Names) -> String,
}

/// The definition of a counter's key.
pub(super) fn key_columns(dialect: &Dialect) -> String {
    let [name, period, id] = [NAME_BYTES, PERIOD_BYTES, ID_BYTES].map(dialect.definitions.text);
    format!("name {name},\n    period {period},\n    id {id}")
}

pub(crate) struct Layout {
    pub(crate) dialect: &'static Dialect,
    pub(crate) names: Names,
    pub(crate) id: StoreId,
    pub(crate) token_retention: Duration,
    pub(crate) reservation_retention: Duration,
    /// Tables that can only be read may still have the first format.
    pub(crate) is_migrated: bool,
    /// The dialect's, unless it is a function that the store lacks.
    pub(crate) program: Option<Program>,
}

impl Layout {
    /// The names of these tables, as they go into SQL.
    pub(crate) fn tables<const N: usize>(&self, suffixes: [&str; N]) -> [String; N] {
        suffixes.map(|suffix| self.names.of(suffix))
    }

    /// The *guard* is a condition on the meta row, which shows inside a request that it has reached
    /// the right database. This is empty where a connection cannot go astray.
    pub(crate) fn and_guard(&self) -> String {
        let guard = |role| format!(" AND store_id = '{}' AND {role}", self.id);
        self.dialect.is_primary.map(guard).unwrap_or_default()
    }

    /// Gives one row if the guard holds.
    pub(crate) fn select_if_guard_holds(&self) -> String {
        let result = (self.dialect.pooler.as_ref()).map_or("1", |it| it.restore_durability);
        let (meta, guard) = (self.names.of("meta"), self.and_guard());
        format!("SELECT {result} FROM {meta} WHERE id = 1{guard}")
    }

    /// A condition for a request that commits by itself.
    pub(crate) fn may_commit(&self) -> String {
        match self.dialect.pooler {
            Some(_) => format!("({}) IS NOT NULL", self.select_if_guard_holds()),
            None => format!("true{}", self.and_guard()),
        }
    }

    /// A condition on the meta row, for a statement in a caller's transaction, which may be anywhere.
    pub(crate) fn is_this_store(&self) -> String {
        format!("store_id = '{}'", self.id)
    }

    /// Gives one row if that condition holds. It starts no snapshot for the caller.
    pub(crate) fn select_if_this_store(&self) -> String {
        let (meta, condition) = (self.names.of("meta"), self.is_this_store());
        (self.dialect.transactions.find_row)(&meta, &format!("id = 1 AND {condition}"))
    }

    /// That condition, in the form that an upsert of counters takes.
    pub(crate) fn may_join(&self) -> String {
        match self.dialect.adds.floor_if_missing {
            Some(_) => format!("({}) IS NOT NULL", self.select_if_this_store()),
            None => self.is_this_store(),
        }
    }

    /// Selects the version at which a new counter starts.
    pub(crate) fn select_floor(&self) -> String {
        format!(
            "SELECT version_floor FROM {} WHERE id = 1",
            self.names.of("meta")
        )
    }
}

use std::time::Duration;

use counter_core::{Key, Selection};

/// The application's own query for the true values of some counters, for
/// [`SqlStore::reconcile`](crate::SqlStore::reconcile).
///
/// The query is one `SELECT` in the database's dialect, and runs on the store's own connection.
/// Values are whole numbers of any numeric type, and a NULL value is 0.
#[derive(Clone, Debug)]
#[must_use]
pub struct Recount {
    pub(crate) scope: Scope,
    pub(crate) query: String,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) deadline: Duration,
    pub(crate) pause: Duration,
    pub(crate) has_members: bool,
    pub(crate) zeroes_absent: bool,
    pub(crate) is_dry_run: bool,
    pub(crate) is_all_time: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Key(Key),
    Selection(Selection),
}

#[derive(Clone, Debug)]
pub(crate) enum Argument {
    Integer(i64),
    Text(String),
}

impl Recount {
    /// The query gives the key's value, as in `SELECT COUNT(*) FROM entrants WHERE draw = $1`.
    pub fn of_key(key: &Key, query: impl Into<String>) -> Self {
        Self::new(Scope::Key(key.clone()), query.into())
    }

    /// The query gives an id and a value in each row, as in
    /// `SELECT draw, COUNT(*) FROM entrants GROUP BY draw`. Counters that are missing are made.
    pub fn of_selection(selection: &Selection, query: impl Into<String>) -> Self {
        Self::new(Scope::Selection(selection.clone()), query.into())
    }

    fn new(scope: Scope, query: String) -> Self {
        Self {
            scope,
            query,
            arguments: Vec::new(),
            deadline: Duration::from_secs(60 * 60),
            pause: Duration::from_secs(3),
            has_members: false,
            zeroes_absent: false,
            is_dry_run: false,
            is_all_time: false,
        }
    }

    /// Binds the query's next parameter to an integer.
    pub fn bind_integer(mut self, value: i64) -> Self {
        self.arguments.push(Argument::Integer(value));
        self
    }

    /// Binds the query's next parameter to text.
    pub fn bind_text(mut self, value: impl Into<String>) -> Self {
        self.arguments.push(Argument::Text(value.into()));
        self
    }

    /// Says that the query gives a member in each row in place of a value, as in
    /// `SELECT draw, entrant FROM entrants`. Each counter then gets exactly those members, and their
    /// number as its value. A member may be neither NULL nor given twice for one counter.
    pub fn members(mut self) -> Self {
        self.has_members = true;
        self
    }

    /// Sets the counters for which the query gives no row to 0. Without this they are left alone,
    /// as the query may cover only some of them.
    pub fn zero_absent(mut self) -> Self {
        self.zeroes_absent = true;
        self
    }

    /// Reports what would be corrected, and changes nothing.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    /// Says that a selection without a period is meant, although all the counters of its name are
    /// in periods so far.
    pub fn all_time(mut self) -> Self {
        self.is_all_time = true;
        self
    }

    /// The time between two looks at a difference. Default 3 s. It must be longer than the
    /// application ever takes between writing a row and counting it outside that row's transaction.
    pub fn pause(mut self, pause: Duration) -> Self {
        self.pause = pause;
        self
    }

    /// How long the whole reconcile may take. Default an hour.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }
}

/// What a reconcile did about a counter that differed from the query.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It was set right, or in a dry run would have been.
    Corrected(Correction),
    /// It was left alone, because the query gave no row for it. See [`Recount::zero_absent`].
    Absent {
        /// The counter.
        key: Key,
        /// Its value. That is not 0, unless a recount of members has found some.
        value: i64,
    },
    /// It was left alone, because it or its rows were being written other than by `apply_in` or
    /// `record_in`.
    Busy {
        /// The counter.
        key: Key,
    },
    /// It was left alone, because it has more members than the query's value. Their leaving would
    /// take it below 0. A recount of [members](Recount::members) sets both right.
    BelowMembers {
        /// The counter.
        key: Key,
        /// The query's value.
        true_value: i64,
        /// How many members it has.
        members: u64,
    },
}

/// A change that a reconcile made. The values include the writes that went on meanwhile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Correction {
    pub(crate) key: Key,
    pub(crate) before: i64,
    pub(crate) after: i64,
    pub(crate) members_added: u64,
    pub(crate) members_removed: u64,
}

impl Correction {
    /// The counter that was wrong.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Its value just before the correction.
    pub fn before(&self) -> i64 {
        self.before
    }

    /// Its value just after.
    pub fn after(&self) -> i64 {
        self.after
    }

    /// How many members it lacked, in a recount of [members](Recount::members).
    pub fn members_added(&self) -> u64 {
        self.members_added
    }

    /// How many of its members had no row, in such a recount.
    pub fn members_removed(&self) -> u64 {
        self.members_removed
    }
}

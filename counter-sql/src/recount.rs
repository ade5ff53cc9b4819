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
    /// No row means 0.
    pub fn of_key(key: &Key, query: impl Into<String>) -> Self {
        Self::new(Scope::Key(key.clone()), query.into())
    }

    /// The query gives an id and a value in each row, as in
    /// `SELECT draw, COUNT(*) FROM entrants GROUP BY draw`. A selected counter with no row is set
    /// to 0. All the rows are held in memory.
    pub fn of_selection(selection: &Selection, query: impl Into<String>) -> Self {
        Self::new(Scope::Selection(selection.clone()), query.into())
    }

    fn new(scope: Scope, query: String) -> Self {
        Self {
            scope,
            query,
            arguments: Vec::new(),
            deadline: Duration::from_secs(60 * 60),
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

    /// How long the whole reconcile may take. Default an hour.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }
}

/// A change that a reconcile made. The values include the writes that went on meanwhile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Correction {
    pub(crate) key: Key,
    pub(crate) before: i64,
    pub(crate) after: i64,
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
}

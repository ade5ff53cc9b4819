//! What a dialect must say.

use std::time::Duration;

use counter_core::{
    Error, Result,
    commit::{Failure, Wait},
    protocol::Scheme,
};

use crate::wire::{Code, Fault};

/// How long [`Wait::Brief`] is.
pub(crate) const BRIEF_MS: u32 = 50;

pub(crate) struct Dialect {
    pub(crate) scheme: Scheme,
    /// Sorts an error of a statement that has not reached its commit.
    pub(crate) classify: fn(&Code, Error) -> Failure,
    /// Whether a connection crosses a network, which may forget it.
    pub(crate) is_remote: bool,
    /// A condition that the server is a primary, where a connection can be led astray after it was
    /// made. Each request then checks that, and the store's id.
    pub(crate) is_primary: Option<&'static str>,
    pub(crate) pooler: Option<Pooler>,
    /// Goes in front of each statement, where the list of sessions cannot show our name otherwise.
    pub(crate) label: &'static str,
    /// The database's clock, in milliseconds since 1970.
    pub(crate) now: &'static str,
    pub(crate) empty_text: &'static str,
    /// Text that is not empty, as an expression.
    pub(crate) text: fn(&str) -> String,
    /// A schema's name as an identifier.
    pub(crate) schema: fn(&str) -> Result<String>,
    /// An expression for the path of the database's file, or else NULL.
    pub(crate) file: &'static str,
    pub(crate) inputs: Inputs,
    pub(crate) joins: Joins,
    pub(crate) inserts: Inserts,
    pub(crate) adds: Adds,
    pub(crate) program: Option<Program>,
    pub(crate) locks: Locks,
    pub(crate) transactions: Transactions,
    pub(crate) definitions: Definitions,
    pub(crate) recounts: Recounts,
}

/// How a server runs the several statements of a guarded commit in one request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Program {
    /// A function in PL/pgSQL, which is stored beside the tables.
    Function,
    /// A compound statement, which is prepared like any other.
    Compound,
}

/// Behind a pooler nothing can be kept in the session, so each transaction brings its settings.
pub(crate) struct Pooler {
    /// Starts the transaction of a lone statement.
    pub(crate) begin_alone: fn() -> String,
    /// Takes the limit on a statement's time.
    pub(crate) settings: fn(Duration) -> String,
    /// An expression that undoes what other clients have done to weaken commits. It is never NULL.
    pub(crate) restore_durability: &'static str,
}

/// The type of an input cell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Input {
    Int,
    /// Text of at most this many bytes.
    Text(usize),
    LongText,
}

/// How a statement gets its input: one row as plain parameters, or many as a table called `r`.
pub(crate) struct Inputs {
    /// The parameter with this number, counted from 1.
    pub(crate) parameter: fn(usize, Input) -> String,
    pub(crate) table: fn(&[Input]) -> String,
    /// That table's column with this index.
    pub(crate) column: fn(usize) -> String,
    /// Whether the table takes an array for each column, and not one JSON document.
    pub(crate) are_arrays: bool,
}

/// Joins that look each input row up in a table.
pub(crate) struct Joins {
    /// Takes the table, which it calls `t`, and the condition.
    pub(crate) inner: fn(&str, &str) -> String,
    /// Takes the table, the name to call it by, and the condition.
    pub(crate) left: fn(&str, &str, &str) -> String,
    /// Whether rows are deleted through the inner join, and not by `IN`.
    pub(crate) deletes: bool,
    /// Whether a delete by `IN` must be planned for each use, as a plan that was made for a small
    /// table would go on reading all of it.
    pub(crate) plans_each_delete: bool,
    /// Joins rows, as `t`, by a range of an index, and ends in `WHERE` and a condition. It is missing
    /// where a join uses an index only for the columns that must be equal.
    pub(crate) by_range: Option<fn(&IndexRange<'_>) -> String>,
}

pub(crate) struct IndexRange<'a> {
    pub(crate) table: &'a str,
    pub(crate) condition: &'a str,
    /// The column of the index that the condition bounds on one side only.
    pub(crate) column: &'a str,
    /// No more rows than this are needed.
    pub(crate) limit: usize,
}

pub(crate) struct Inserts {
    /// What comes before an upsert's assignments, given the columns of the key.
    pub(crate) on_conflict: fn(&str) -> String,
    /// In those assignments, the value that was to be inserted into a column.
    pub(crate) inserted: fn(&str) -> String,
    /// Makes an insert leave an existing row alone, given any column.
    pub(crate) if_absent: fn(&str) -> String,
    /// Lets an insert choose an id that the database would count up.
    pub(crate) own_id: &'static str,
    pub(crate) can_return: bool,
    /// Where only a change makes a commit wait for the disk: one to this table of tokens.
    pub(crate) change_something: Option<fn(&str) -> String>,
}

/// An add that is one upsert.
pub(crate) struct Adds {
    /// Goes in front of one that commits by itself, and keeps it from waiting long for a lock.
    pub(crate) without_waiting: &'static str,
    /// A condition that a transaction is open, which saves asking that first.
    pub(crate) is_in_transaction: Option<&'static str>,
    /// Makes an overflow in this table give no row, where an error would abort the transaction.
    pub(crate) unless_overflow: Option<fn(&str) -> String>,
    /// Makes an upsert's assignments take effect only within bounds. Otherwise the statement gives
    /// no row, or fails as an overflow.
    pub(crate) within: Option<fn(&Bounded<'_>) -> String>,
    /// Whether `VALUES` can name an earlier column of its row.
    pub(crate) names_earlier_columns: bool,
    /// Where picking input rows apart costs much beside storing them.
    pub(crate) pairs: Option<Pairs>,
    /// Where a shared lock is costly: a `FROM` clause that takes the one on the version floor only
    /// for a row that is missing, and gives the floor as `f.start`.
    pub(crate) floor_if_missing: Option<fn(&FloorOfNewRows<'_>) -> String>,
}

/// A JSON document of ids and deltas, as the table `r`.
pub(crate) struct Pairs {
    /// Whether it is an object, and not an array of arrays.
    pub(crate) is_object: bool,
    pub(crate) table: fn(&str) -> String,
    pub(crate) columns: [&'static str; 2],
}

pub(crate) struct Bounded<'a> {
    pub(crate) table: &'a str,
    pub(crate) assignments: &'a str,
    pub(crate) delta: &'a str,
    /// The least and the most for the sum of the value and the delta, and the most with the held units.
    pub(crate) bounds: [&'a str; 3],
    /// Empty, or `AND` and a further condition.
    pub(crate) and: &'a str,
}

pub(crate) struct FloorOfNewRows<'a> {
    /// The table of input rows, if there are several.
    pub(crate) rows: Option<&'a str>,
    /// The `FROM` and `WHERE` that find an input row's counter.
    pub(crate) counter: &'a str,
    /// Selects the floor.
    pub(crate) floor: &'a str,
    /// Unless it holds, there are no rows.
    pub(crate) condition: &'a str,
}

pub(crate) struct Locks {
    pub(crate) for_share: &'static str,
    pub(crate) for_update: &'static str,
    /// Locks only the rows of `t` that the inner join finds.
    pub(crate) for_update_of_table: &'static str,
    pub(crate) skip_locked: &'static str,
    /// What limits one statement's wait, where the transaction's setting cannot.
    pub(crate) limit_wait: fn(Wait) -> WaitLimit,
    /// At the caller's isolation a plain read may be stale, and a locking read of a missing row may
    /// lock a gap. A row then needs a placeholder for as long as we look for it.
    pub(crate) needs_placeholders: bool,
}

#[derive(Default)]
pub(crate) struct WaitLimit {
    pub(crate) before: String,
    pub(crate) after_select: String,
    pub(crate) after: &'static str,
}

pub(crate) struct Transactions {
    /// Takes the wait for locks, and the deadline of a call.
    pub(crate) begin: fn(Wait, Duration) -> String,
    /// Whether a conflict in that script means that no transaction has started.
    pub(crate) begins_at_once: bool,
    pub(crate) set_wait: Option<fn(Wait) -> String>,
    /// Starts a transaction whose reads all see one moment, and take no locks.
    pub(crate) begin_snapshot: fn() -> String,
    pub(crate) allow_long_reads: Option<AllowLongReads>,
    /// Finds out whether the caller's transaction is open, on a database that rolls a whole one back
    /// after some errors and then commits each later statement by itself.
    pub(crate) probe: Option<Probe>,
    /// Gives a 1 for each row of this table that meets this condition. It may come first in a caller's
    /// transaction, and must leave that free to see and write the latest rows.
    pub(crate) find_row: fn(&str, &str) -> String,
}

/// Lets a snapshot's statements take these milliseconds, and find tables in these schemas.
type AllowLongReads = fn(u128, &[String]) -> String;

#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) script: &'static str,
    pub(crate) succeeds_inside: bool,
}

/// How tables are made and altered.
pub(crate) struct Definitions {
    pub(crate) int: &'static str,
    /// Text of at most this many bytes, which compares as bytes and is never NULL.
    pub(crate) text: fn(usize) -> String,
    pub(crate) long_text: &'static str,
    /// A primary key that the database can count up.
    pub(crate) serial: &'static str,
    /// What follows a table's columns.
    pub(crate) options: &'static str,
    pub(crate) options_with_serial: &'static str,
    /// The same for a table whose rows are updated all the time.
    pub(crate) options_when_busy: &'static str,
    /// Whether an index is declared among the columns, and not by a statement of its own.
    pub(crate) has_inline_indexes: bool,
    pub(crate) can_create_schema: bool,
    /// An expression for 32 random hexadecimal digits.
    pub(crate) random_id: &'static str,
    /// Makes a script safe beside other processes that run it too, given a name for their lock.
    pub(crate) exclusively: fn(&str, &str) -> String,
    /// Goes in front of a change, for which everybody else would queue up while it waits for its lock.
    pub(crate) briefly: &'static str,
    /// A statement that gives everybody the rights on the second table that they have on the first.
    pub(crate) copy_rights: Option<fn(&str, &str) -> String>,
}

/// How the column `counter_id` of an application's query is read.
pub(crate) struct Recounts {
    /// The type to cast to for text.
    pub(crate) text: &'static str,
    pub(crate) id_as_text: fn() -> String,
    /// A condition that the id has only one spelling as text.
    pub(crate) id_is_text: &'static str,
    pub(crate) id_is_bytes: &'static str,
    /// Makes `ORDER BY` compare bytes.
    pub(crate) as_bytes: &'static str,
}

impl Dialect {
    pub(crate) fn failure(&self, fault: Fault) -> Failure {
        match fault {
            Fault::Reported(code, error) => (self.classify)(&code, error),
            Fault::ReportedInCommit(code, error) => (self.classify)(&code, error).during_commit(),
            Fault::Unsent(error) => Failure::Rejected(error),
            Fault::Lost(error) => Failure::Lost(error),
        }
    }

    /// Text as an expression, for a statement that can take no parameters of ours.
    pub(crate) fn literal(&self, text: &str) -> String {
        match text {
            "" => self.empty_text.to_owned(),
            _ => (self.text)(text),
        }
    }

    /// Inserts `rows` into the key and the other columns of a table, or updates those that exist.
    /// MySQL's assignments see the results of those before them.
    pub(crate) fn upsert(
        &self,
        table: &str,
        key: &[&str],
        columns: &str,
        rows: &str,
        assignments: &str,
    ) -> String {
        let key = key.join(", ");
        let on_conflict = (self.inserts.on_conflict)(&key);
        format!("INSERT INTO {table} ({key}, {columns}) {rows} {on_conflict} {assignments}")
    }

    /// The values that an upsert was to insert into these columns.
    pub(crate) fn inserted<const N: usize>(&self, columns: [&str; N]) -> [String; N] {
        columns.map(self.inserts.inserted)
    }
}

/// Text as hexadecimal digits, which SQL does not act on.
pub(crate) fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

/// Something for each input cell, with commas between.
pub(super) fn each(inputs: &[Input], item: impl Fn(usize, Input) -> String) -> String {
    let items = (0..).zip(inputs).map(|(index, input)| item(index, *input));
    Vec::from_iter(items).join(", ")
}

pub(super) fn bad_schema(name: &str) -> Error {
    Error::invalid(format!("{name:?} cannot be the name of the tables' schema"))
}

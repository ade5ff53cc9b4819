//! The texts of the statements that lock or insert, where the databases differ most.

use std::time::Duration;

use super::{
    Dialect, Family,
    dialect::matches,
    inspect::session_settings,
    schema::Tables,
    statement::{Input, Statement},
    statements::{BRIEF_MS, KEY, Locker, VALUE_COLUMNS},
};
use crate::protocol::Wait;

/// SQLite needs the `WHERE` to parse an upsert, and MariaDB takes none without a table.
pub(crate) const FROM_ROWS: &str = "[FROM <rows> WHERE true]";

/// When an upsert takes its shared lock on the version floor.
///
/// A new row starts at the floor. The lock keeps maintenance from deleting a tombstone and raising
/// the floor between that reading and the commit, which would let a key's version fall.
#[derive(PartialEq)]
pub(super) enum Floor {
    Always,
    /// Where it pays: PostgreSQL writes shared locks to disk.
    IfMissing,
}

pub(super) struct Builder<'a> {
    pub(super) dialect: Dialect,
    pub(super) tables: &'a Tables,
    pub(super) is_pooled: bool,
    /// See [`guard::condition`](super::guard::condition).
    pub(super) guard: Option<String>,
    pub(super) statement_limit: Duration,
}

impl Builder<'_> {
    pub(super) fn begin(&self, wait: Wait, deadline: Duration) -> String {
        self.guarded(&match self.dialect.family() {
            Family::Sqlite => "BEGIN IMMEDIATE".to_owned(),
            // The connection is set to READ COMMITTED and a long wait.
            Family::Mysql => "START TRANSACTION".to_owned(),
            // The idle timeout frees the locks of a client that is paused or cut off.
            Family::Postgres => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; {}; \
                 SET LOCAL idle_in_transaction_session_timeout = {}",
                postgres_lock_timeout(wait),
                deadline.as_millis().max(1000)
            ),
        })
    }

    pub(super) fn begin_snapshot(&self) -> String {
        self.guarded(&match self.dialect.family() {
            Family::Sqlite => "BEGIN".to_owned(),
            Family::Postgres => format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}; \
                 SET LOCAL idle_in_transaction_session_timeout = 0",
                postgres_lock_timeout(Wait::Long)
            ),
            Family::Mysql => {
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY"
                    .into()
            }
        })
    }

    /// Behind a pooler even a lone statement needs a transaction, to have our settings.
    pub(super) fn begin_alone(&self) -> Option<String> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {}",
            postgres_lock_timeout(Wait::Brief)
        );
        self.is_pooled.then(|| self.with_settings(&begin))
    }

    fn with_settings(&self, begin: &str) -> String {
        match self.is_pooled {
            true => format!(
                "{begin}; {}",
                session_settings("LOCAL", self.statement_limit)
            ),
            false => begin.to_owned(),
        }
    }

    /// Where there is a guard, the script gives one row if that holds.
    fn guarded(&self, begin: &str) -> String {
        let mut script = self.with_settings(begin);
        if self.guard.is_some() {
            script += &format!("; {}", self.select_if_guard_holds());
        }
        script
    }

    pub(super) fn select_if_guard_holds(&self) -> String {
        // Another client of the pooler may have left its session with weaker commits.
        let result = match self.is_pooled {
            true => {
                "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') \
                 THEN set_config('synchronous_commit', NULL, true) ELSE 'on' END"
            }
            false => "1",
        };
        format!(
            "SELECT {result} FROM {} WHERE id = 1{}",
            self.tables.meta,
            self.and_guard()
        )
    }

    pub(super) fn and_guard(&self) -> String {
        self.guard.iter().map(|it| format!(" AND {it}")).collect()
    }

    pub(super) fn left_look_up(&self) -> String {
        let (values, same_key) = (&self.tables.values, matches(KEY));
        match self.dialect {
            // A plain join may be planned as a scan of the whole table.
            Dialect::Postgres => format!(
                "LEFT JOIN LATERAL (SELECT * FROM {values} t WHERE {same_key} LIMIT 1) t ON true"
            ),
            _ => format!("LEFT JOIN {values} t ON {same_key}"),
        }
    }

    /// Unless `condition` holds, the statement stores nothing: on PostgreSQL it gives no rows, and on
    /// MySQL it fails for want of a floor.
    pub(super) fn insert_values(
        &self,
        value: &str,
        versions: &str,
        created: &str,
        floor: Floor,
        condition: &str,
        updates: &str,
    ) -> String {
        let Tables { meta, values, .. } = self.tables;
        let stored = format!("SELECT version_floor FROM {meta} WHERE id = 1");
        let (floor, from) = match self.dialect.family() {
            Family::Sqlite => (format!("({stored})"), FROM_ROWS.to_owned()),
            Family::Mysql => (
                format!("({stored} AND {condition} LOCK IN SHARE MODE)"),
                FROM_ROWS.to_owned(),
            ),
            Family::Postgres if floor == Floor::Always => {
                (format!("({stored} FOR SHARE)"), FROM_ROWS.to_owned())
            }
            // A row that is found is locked, so it stays, and then any floor will do.
            Family::Postgres => (
                "f.start".to_owned(),
                format!(
                    "FROM [<rows>,] LATERAL (SELECT COALESCE(\
                     (SELECT 0::bigint FROM {values} t WHERE {} FOR NO KEY UPDATE), \
                     ({stored} FOR SHARE)) AS start OFFSET 0) f WHERE {condition}",
                    matches(KEY)
                ),
            ),
        };
        let now = self.dialect.now();
        let select = format!(
            "SELECT <0>, <1>, <2>, {value}, {floor} + {versions}, {floor}, {created}, {now} {from}"
        );
        (self.dialect).upsert(values, KEY, VALUE_COLUMNS, &select, updates)
    }

    /// InnoDB's own lock timeout counts whole seconds, so shorter waits use a statement timer.
    #[expect(clippy::too_many_arguments)]
    pub(super) fn locker(
        &self,
        wait: Wait,
        inputs: &[Input],
        upsert: &str,
        table: &str,
        key: &str,
        result: &str,
        ints: usize,
    ) -> Locker {
        let statement = |text: &str| Statement::new(self.dialect, inputs, text);
        if self.dialect == Dialect::Mysql {
            let (hint, suffix) = match wait {
                Wait::Never => (String::new(), "NOWAIT"),
                Wait::Brief => (format!("/*+ MAX_EXECUTION_TIME({BRIEF_MS}) */"), ""),
                Wait::Long | Wait::Callers => (String::new(), ""),
            };
            let from = self.dialect.looked_up_in(table, &matches(key));
            let lock = self.dialect.for_update_of_table();
            let select = format!("SELECT {hint} {result} FROM {from} {lock} {suffix}");
            return Locker {
                upsert: statement(upsert),
                select: Some(statement(&select).returning(3, ints)),
            };
        }
        let prefix = match (self.dialect, wait) {
            (Dialect::Mariadb, Wait::Never) => {
                "SET STATEMENT innodb_lock_wait_timeout = 0, lock_wait_timeout = 0 FOR".to_owned()
            }
            (Dialect::Mariadb, Wait::Brief) => {
                format!(
                    "SET STATEMENT max_statement_time = {} FOR",
                    f64::from(BRIEF_MS) / 1e3
                )
            }
            _ => String::new(),
        };
        Locker {
            upsert: statement(&format!("{prefix} {upsert} RETURNING {result}")).returning(3, ints),
            select: None,
        }
    }
}

pub(super) fn postgres_lock_timeout(wait: Wait) -> String {
    let milliseconds = match wait {
        Wait::Never => 1,
        Wait::Brief => BRIEF_MS,
        Wait::Long | Wait::Callers => 1000,
    };
    format!("SET LOCAL lock_timeout = {milliseconds}")
}

//! Every statement that a store runs, built once for its dialect and table prefix.

use std::{sync::Arc, time::Duration};

use counter_core::limits::{MEMBER_BYTES, TOKEN_BYTES};

use super::{
    Dialect, Family,
    adds::AddStatements,
    builder::{Builder, FROM_ROWS, Floor, postgres_lock_timeout},
    dial::Dialer,
    dialect::matches,
    guard,
    inspect::{Server, statement_timer},
    maintain::MaintenanceStatements,
    opening::Opened,
    reconcile::OTHER_WRITES,
    scan::ScanStatements,
    schema::Tables,
    standing::StandingStatements,
    statement::{
        Input::{self, Int, LongText, Text},
        KEY_INPUTS, Statement,
    },
    survey::SurveyStatements,
    writers::WriterStatements,
};
use crate::protocol::Wait;

pub(super) const KEY: &str = "name, period, id";
pub(super) const MEMBER_KEY: &str = "name, period, id, generation, member_id";
pub(super) const VALUE_COLUMNS: &str = "value, version, generation, created_ms, updated_ms";
/// What `session::row` decodes. A row without a creation time is absent.
pub(super) const ROW: &str =
    "name, period, id, value, held, version, COALESCE(created_ms, -1), generation";
const TOKEN: &str = "token, fingerprint, outcome";
/// Counts a write that commits together with the application's own rows. A recount trusts only those.
pub(super) const JOINT_WRITE: &str = "joint_writes = COALESCE(old.joint_writes, 0) + 1, ";
pub(super) const BRIEF_MS: u32 = 50;

/// One thing for each [`Wait`].
pub(super) struct ByWait<T>([T; 4]);

impl<T> ByWait<T> {
    fn new(make: impl Fn(Wait) -> T) -> Self {
        Self([Wait::Never, Wait::Brief, Wait::Long, Wait::Callers].map(make))
    }

    pub(super) fn get(&self, wait: Wait) -> &T {
        &self.0[wait as usize]
    }
}

/// Locks rows whether or not they exist, by an upsert that changes nothing.
pub(super) struct Locker {
    /// Returns the rows, but for Oracle's MySQL.
    pub(super) upsert: Statement,
    /// For Oracle's MySQL: locks and returns those that exist.
    pub(super) select: Option<Statement>,
}

pub(crate) struct Statements {
    pub(crate) dialect: Dialect,
    pub(crate) is_pooled: bool,
    pub(crate) tables: Tables,
    /// Whether the scripts that begin a transaction give a row, if their guard holds.
    pub(super) is_guarded: bool,
    pub(super) begin_snapshot: Arc<str>,
    pub(super) begin_alone: Option<Arc<str>>,
    search_path: Vec<String>,
    /// Gives a commit something to sync, where locking a row does not.
    pub(super) write_something: Option<Arc<str>>,
    pub(super) begin: ByWait<Arc<str>>,
    pub(super) set_wait: ByWait<Option<Arc<str>>>,
    pub(super) commit: Arc<str>,
    pub(super) rollback: Arc<str>,
    pub(super) read: Statement,
    pub(super) adds: AddStatements,
    pub(super) lock_rows: ByWait<Locker>,
    pub(super) write_rows: ByWait<Statement>,
    pub(super) lock_tokens: ByWait<Locker>,
    pub(super) write_tokens: Statement,
    pub(super) token_retention: Duration,
    pub(super) find_members: Statement,
    pub(super) lock_members: Statement,
    pub(super) write_members: Statement,
    pub(super) delete_members: Statement,
    pub(super) queue_sweep: Statement,
    pub(super) writers: WriterStatements,
    pub(super) standing: StandingStatements,
    pub(super) scans: ScanStatements,
    pub(super) survey: SurveyStatements,
    /// What tells a recount whether a counter has been written since it looked.
    pub(super) write_history: Statement,
    pub(super) maintenance: MaintenanceStatements,
}

impl Statements {
    pub(crate) fn new(opened: &Opened, dialer: &Dialer, retention: Duration) -> Self {
        let Server {
            dialect, is_pooled, ..
        } = opened.dialed.server;
        let (tables, deadline) = (&opened.located.tables, dialer.deadline);
        let Tables {
            meta,
            values,
            members,
            tokens,
            sweep,
            ..
        } = tables;
        let builder = Builder {
            dialect,
            tables,
            is_pooled,
            guard: guard::condition(dialect, is_pooled, opened.id),
            statement_limit: dialer.statement_limit(),
        };
        let now = dialect.now();
        let statement = |inputs: &[Input], text: &str| Statement::new(dialect, inputs, text);
        let keyed = |more: &[Input], text: &str| statement(&[&KEY_INPUTS, more].concat(), text);
        let member = [Int, Text(MEMBER_BYTES)];
        let member_and_number = [Int, Text(MEMBER_BYTES), Int];
        let find_members = format!(
            "SELECT <5>, t.joined_ms FROM {}",
            dialect.looked_up_in(members, &matches(MEMBER_KEY))
        );
        let write_tokens = |fingerprint: &str, outcome: &str, life: &str, updates: &str| {
            let select =
                format!("SELECT <0>, {fingerprint}, {outcome}, {now} + {life} {FROM_ROWS}");
            dialect.upsert(
                tokens,
                "token",
                "fingerprint, outcome, expires_ms",
                &select,
                updates,
            )
        };
        Self {
            dialect,
            is_pooled,
            tables: tables.clone(),
            is_guarded: builder.guard.is_some(),
            begin_snapshot: builder.begin_snapshot().into(),
            begin_alone: builder.begin_alone().map(Arc::from),
            search_path: opened.located.search_path.clone(),
            // A token that no caller can give, one for each connection, which has expired already.
            write_something: (dialect.family() == Family::Mysql).then(|| format!(
                "INSERT INTO {tokens} (token, fingerprint, outcome, expires_ms) \
                 VALUES (CONCAT(UNHEX('00'), CONNECTION_ID()), SPACE(0), SPACE(0), 0) \
                 ON DUPLICATE KEY UPDATE expires_ms = expires_ms + 1"
            ).into()),
            begin: ByWait::new(|wait| builder.begin(wait, deadline).into()),
            set_wait: ByWait::new(|wait| {
                (dialect == Dialect::Postgres).then(|| postgres_lock_timeout(wait).into())
            }),
            commit: "COMMIT".into(),
            rollback: "ROLLBACK".into(),
            // One statement, so that a missing row and the floor are seen at the same moment.
            read: keyed(&[Int], &format!(
                "SELECT COALESCE(t.value, 0), COALESCE(t.held, 0), COALESCE(t.version, m.version_floor), \
                 COALESCE(t.created_ms, -1), <3> FROM {meta} m [CROSS JOIN <rows>] {} WHERE m.id = 1{}",
                builder.left_look_up(), builder.and_guard()
            )).returning(0, 5),
            adds: AddStatements::new(&builder),
            lock_rows: ByWait::new(|wait| {
                let upsert = builder.insert_values("0", "0", "NULL", Floor::IfMissing, "true", "value = old.value");
                builder.locker(wait, &KEY_INPUTS, &upsert, values, KEY, ROW, 5)
            }),
            write_rows: ByWait::new(|wait| keyed(&[Int; 6], &dialect.upsert(
                values, KEY, &format!("{VALUE_COLUMNS}, set_version, held, set_ms"),
                &format!("SELECT <0>, <1>, <2>, <3>, <4>, <5>, CASE WHEN <6> = 1 THEN {now} END, {now}, <7>, <8>, CASE WHEN <7> <> 0 THEN {now} END {FROM_ROWS}"),
                &format!("{}created_ms = CASE WHEN old.generation = new.generation \
                 THEN COALESCE(old.created_ms, new.created_ms) ELSE new.created_ms END, \
                 set_ms = CASE WHEN new.set_version = 0 AND old.generation = new.generation THEN old.set_ms ELSE new.updated_ms END, \
                 set_version = CASE WHEN new.set_version = 0 THEN old.set_version ELSE new.set_version END, \
                 value = new.value, held = new.held, version = new.version, generation = new.generation, updated_ms = new.updated_ms",
                 if wait == Wait::Callers { JOINT_WRITE } else { "" }),
            ))),
            lock_tokens: ByWait::new(|wait| {
                let empty = dialect.family().empty_text();
                let upsert = write_tokens(empty, empty, &retention.as_millis().to_string(), "expires_ms = old.expires_ms");
                builder.locker(wait, &[Text(TOKEN_BYTES)], &upsert, tokens, "token", TOKEN, 0)
            }),
            write_tokens: statement(&[Text(TOKEN_BYTES), Text(32), LongText, Int], &write_tokens(
                "<1>", "<2>", "<3>",
                "fingerprint = new.fingerprint, outcome = new.outcome, expires_ms = new.expires_ms",
            )),
            token_retention: retention,
            find_members: keyed(&member_and_number, &find_members).returning(0, 2),
            lock_members: keyed(&member_and_number, &format!("{find_members} {}", dialect.for_update_of_table())).returning(0, 2),
            // The number is 1 for a member, and 0 for a placeholder, which has no time.
            write_members: keyed(&member_and_number, &dialect.upsert(
                members, MEMBER_KEY, "joined_ms",
                &format!("SELECT <0>, <1>, <2>, <3>, <4>, <5> * {now} {FROM_ROWS}"),
                "joined_ms = CASE WHEN new.joined_ms = 0 THEN old.joined_ms ELSE new.joined_ms END",
            )),
            delete_members: keyed(&member, &dialect.delete(members, MEMBER_KEY)),
            queue_sweep: keyed(&[], &dialect.upsert(
                sweep, KEY, "queued_ms", &format!("SELECT <0>, <1>, <2>, {now} {FROM_ROWS}"),
                "queued_ms = old.queued_ms",
            )),
            writers: WriterStatements::new(&builder),
            standing: StandingStatements::new(dialect, tables),
            scans: ScanStatements::new(dialect, tables),
            survey: SurveyStatements::new(dialect, tables),
            write_history: keyed(&[Int], &format!(
                "SELECT <3>, t.set_version, {OTHER_WRITES} FROM {}", dialect.looked_up_in(values, &matches(KEY))
            )).returning(0, 3),
            maintenance: MaintenanceStatements::new(dialect, tables),
        }
    }

    /// Lets a snapshot's statements take this long, and find the application's own tables.
    pub(super) fn allow_long_reads(&self, limit: Duration) -> Option<String> {
        let milliseconds = limit.as_millis().clamp(1, i32::MAX as u128);
        let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
        let path = Family::Postgres
            .literal(&Vec::from_iter(self.search_path.iter().map(quote)).join(", "));
        match self.dialect.family() {
            Family::Sqlite => None,
            Family::Postgres => Some(format!(
                "SET LOCAL statement_timeout = {milliseconds}; \
                 SELECT set_config('search_path', {path}, true)"
            )),
            Family::Mysql => Some(format!(
                "SET SESSION {}, net_write_timeout = 3600 /*M! , idle_transaction_timeout = 0 */",
                statement_timer(self.dialect, milliseconds)
            )),
        }
    }
}

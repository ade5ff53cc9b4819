//! The SQL store on real databases.

mod adds;
mod callers_transaction;
mod connections;
mod databases;
mod doctor;
mod drivers;
mod dump;
mod erase;
mod faults;
mod guarded;
mod locks;
mod maintenance;
mod migration;
mod mysql_settings;
mod other_database;
mod pending;
mod pooler;
mod popularity;
mod postgres_settings;
mod purges;
mod reconcile;
mod reconcile_guards;
mod reconcile_races;
mod recount_members;
mod reservations;
mod set_up;
mod sqlite_deleted;
mod sqlite_files;
mod standby;
mod survey;
mod tls;
mod urls;

use counter_check::servers::Kind;
use databases::{Place, subject};

macro_rules! suites {
    ($(#[$ignore:meta])? $calls:ident, $settle:ident, $recovery:ident, $place:expr) => {
        counter_check::suite!($(#[$ignore])? $calls, subject($place));
        counter_check::settle_suite!($(#[$ignore])? $settle, subject($place));
        counter_check::recovery_suite!($(#[$ignore])? $recovery, subject($place));
    };
}

suites!(sqlite, sqlite_settle, sqlite_recovery, Place::sqlite());
suites!(
    #[ignore = "needs PostgreSQL"]
    postgres,
    postgres_settle,
    postgres_recovery,
    Place::shared(Kind::Postgres)
);
suites!(
    #[ignore = "needs PgBouncer"]
    pgbouncer,
    pgbouncer_settle,
    pgbouncer_recovery,
    Place::shared(Kind::PgBouncer)
);
suites!(
    #[ignore = "needs MariaDB or MySQL"]
    mysql,
    mysql_settle,
    mysql_recovery,
    Place::shared(Kind::Mysql)
);
suites!(
    #[ignore = "needs Oracle's MySQL"]
    oracle_mysql,
    oracle_mysql_settle,
    oracle_mysql_recovery,
    Place::shared(Kind::OracleMysql)
);

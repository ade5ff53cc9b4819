//! The write-behind store in front of real databases.

mod barrier;
mod conservation;
mod draws;
mod dropping;
mod escrow;
mod file;
mod flushing;
mod folders;
mod full_disk;
mod heartbeats;
mod inspection;
mod journal_damage;
mod journal_errors;
mod known_failures;
mod locked;
mod locked_rows;
mod logs;
mod memory;
mod outage;
mod persistent;
mod queued;
mod reading;
mod remote;
mod restores;
mod retired;
mod runtimes;
mod servers;
mod settings;
mod sigkill;
mod stack;
mod tokens;

use stack::{Database::*, NO_JOURNAL, SYNCED, WRITTEN, subject};

macro_rules! suites {
    ($(#[$attribute:meta])* $name:ident, $subject:expr) => {
        mod $name {
            use super::*;
            counter_check::suite!($(#[$attribute])* suite, $subject);
            counter_check::recovery_suite!($(#[$attribute])* recovery, $subject);
        }
    };
}

suites!(volatile, subject(Volatile, NO_JOURNAL));
suites!(volatile_written, subject(Volatile, WRITTEN));
suites!(volatile_synced, subject(Volatile, SYNCED));
counter_check::suite!(volatile_escrow, persistent::subject(Volatile, NO_JOURNAL));
counter_check::suite!(sqlite_escrow, persistent::subject(Sqlite, WRITTEN));
counter_check::suite!(
    #[ignore = "needs PostgreSQL"]
    postgres_escrow,
    persistent::subject(Postgres, NO_JOURNAL)
);
counter_check::suite!(
    #[ignore = "needs MariaDB or MySQL"]
    mysql_escrow,
    persistent::subject(Mysql, NO_JOURNAL)
);
suites!(sqlite, subject(Sqlite, NO_JOURNAL));
suites!(sqlite_written, subject(Sqlite, WRITTEN));
suites!(
    #[ignore = "needs PostgreSQL"]
    postgres,
    subject(Postgres, NO_JOURNAL)
);
suites!(
    #[ignore = "needs PostgreSQL"]
    postgres_written,
    subject(Postgres, WRITTEN)
);
suites!(
    #[ignore = "needs MariaDB or MySQL"]
    mysql,
    subject(Mysql, NO_JOURNAL)
);
suites!(
    #[ignore = "needs MariaDB or MySQL"]
    mysql_written,
    subject(Mysql, WRITTEN)
);

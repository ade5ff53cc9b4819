//! The SQL store on real databases.

mod adds;
mod callers_transaction;
mod databases;
mod faults;
mod locks;
mod maintenance;
mod reconcile;
mod reconcile_races;
mod set_up;
mod survey;

use databases::{Database::*, subject};

counter_check::suite!(sqlite, subject(Sqlite));
counter_check::suite!(
    #[ignore = "needs PostgreSQL"]
    postgres,
    subject(Postgres)
);
counter_check::suite!(
    #[ignore = "needs MariaDB or MySQL"]
    mysql,
    subject(Mysql)
);

counter_check::settle_suite!(sqlite_settle, subject(Sqlite));
counter_check::settle_suite!(
    #[ignore = "needs PostgreSQL"]
    postgres_settle,
    subject(Postgres)
);
counter_check::settle_suite!(
    #[ignore = "needs MariaDB or MySQL"]
    mysql_settle,
    subject(Mysql)
);

counter_check::recovery_suite!(sqlite_recovery, subject(Sqlite));
counter_check::recovery_suite!(
    #[ignore = "needs PostgreSQL"]
    postgres_recovery,
    subject(Postgres)
);
counter_check::recovery_suite!(
    #[ignore = "needs MariaDB or MySQL"]
    mysql_recovery,
    subject(Mysql)
);

//! An application with a table of its own, whichever driver it uses.

use async_trait::async_trait;
use counter_core::{Batch, Counters, Key, Outcome, Result};
use counter_sql::{
    SqlStore,
    driver::{self, Fault, Request, Visit, Wire},
};
use futures_util::future::LocalBoxFuture;

use crate::databases::{Database, Place};

pub type Ran = std::result::Result<(), Box<dyn std::error::Error>>;
pub type Connect = fn(&Place) -> LocalBoxFuture<'_, Box<dyn Session>>;

/// A connection or a transaction, by the driver's own calls.
#[async_trait(?Send)]
pub trait Session {
    async fn run(&mut self, sql: &str) -> Ran;

    /// Within a transaction, this makes a savepoint.
    async fn begin(&mut self) -> Box<dyn Open + '_>;
}

#[async_trait(?Send)]
pub trait Open: Session {
    fn wire(&mut self) -> &mut dyn Wire;

    async fn commit(self: Box<Self>) -> Ran;

    async fn rollback(self: Box<Self>) -> Ran;
}

pub struct Application {
    pub place: Place,
    pub store: SqlStore,
    pub counters: Counters,
    pub connect: Connect,
}

impl Application {
    pub async fn new(place: Place, connect: Connect) -> Self {
        let (store, counters) = place.open().await;
        let table = "CREATE TABLE @entrants (id INTEGER PRIMARY KEY)";
        place.application().await.run(table).await;
        Self {
            place,
            store,
            counters,
            connect,
        }
    }

    pub async fn connect(&self) -> Box<dyn Session> {
        (self.connect)(&self.place).await
    }

    pub async fn begin<'a>(&'a self, connection: &'a mut Box<dyn Session>) -> Transaction<'a> {
        Transaction {
            open: connection.begin().await,
            application: self,
        }
    }

    /// SQLite has only one.
    pub fn isolation_levels(&self) -> &[&str] {
        match self.place.database {
            Database::Sqlite => &["SERIALIZABLE"],
            _ => &[
                "READ UNCOMMITTED",
                "READ COMMITTED",
                "REPEATABLE READ",
                "SERIALIZABLE",
            ],
        }
    }

    pub async fn begin_at<'a>(
        &'a self,
        connection: &'a mut Box<dyn Session>,
        level: &str,
    ) -> Transaction<'a> {
        let set = format!("SET TRANSACTION ISOLATION LEVEL {level}");
        if self.place.database == Database::Mysql {
            connection.run(&set).await.unwrap();
        }
        let mut transaction = self.begin(connection).await;
        if self.place.database == Database::Postgres {
            transaction.run(&set).await.unwrap();
        }
        transaction
    }
}

pub struct Transaction<'a> {
    open: Box<dyn Open + 'a>,
    application: &'a Application,
}

impl Transaction<'_> {
    /// `@` stands for the table prefix.
    pub async fn run(&mut self, sql: &str) -> Ran {
        let prefix = &self.application.place.prefix;
        self.open.run(&sql.replace('@', prefix)).await
    }

    pub async fn enter(&mut self, id: usize) -> Ran {
        self.run(&format!("INSERT INTO @entrants VALUES ({id})"))
            .await
    }

    pub async fn apply(&mut self, batch: Batch) -> Result<Outcome> {
        let (store, wire) = (&self.application.store, self.open.wire());
        let receipt = store.apply_in(&mut AnyWire(wire), batch).await?;
        Ok(receipt.outcome().clone())
    }

    pub async fn record(&mut self, key: &Key, delta: i64) -> Result<()> {
        let (store, wire) = (&self.application.store, self.open.wire());
        store.record_in(&mut AnyWire(wire), key, delta).await
    }

    pub async fn get(&mut self, key: &Key) -> Result<i64> {
        let (store, wire) = (&self.application.store, self.open.wire());
        store.get_in(&mut AnyWire(wire), key).await
    }

    pub async fn savepoint(&mut self) -> Transaction<'_> {
        Transaction {
            open: self.open.begin().await,
            application: self.application,
        }
    }

    pub async fn commit(self) -> Ran {
        self.open.commit().await
    }

    pub async fn rollback(self) {
        self.open.rollback().await.unwrap();
    }

    pub async fn end(self, commits: bool) {
        match commits {
            true => self.commit().await.unwrap(),
            false => self.rollback().await,
        }
    }
}

/// Lets each case be compiled once for all drivers.
struct AnyWire<'a>(&'a mut dyn Wire);

#[async_trait]
impl Wire for AnyWire<'_> {
    fn database(&self) -> driver::Database {
        self.0.database()
    }

    fn is_surely_in_transaction(&mut self) -> bool {
        self.0.is_surely_in_transaction()
    }

    async fn run_script(&mut self, script: &str) -> std::result::Result<(), Fault> {
        self.0.run_script(script).await
    }

    async fn query(
        &mut self,
        request: Request<'_>,
        visit: Visit<'_>,
    ) -> std::result::Result<(), Fault> {
        self.0.query(request, visit).await
    }
}

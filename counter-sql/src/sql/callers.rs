//! The caller's own connection, inside the caller's own transaction.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{Error, ErrorKind};

use super::{
    Family,
    session::Link,
    wire::{Parameter, Record, Shape, Wire},
};
use crate::protocol::{Failure, Step};

pub(crate) struct CallersLink<'a> {
    wire: &'a mut dyn Wire,
    /// Behind a pooler, a statement that stays prepared would be run by other clients.
    is_pooled: bool,
    packet_bytes: usize,
    is_known_open: bool,
}

impl<'a> CallersLink<'a> {
    pub(crate) fn new(wire: &'a mut dyn Wire, is_pooled: bool, packet_bytes: usize) -> Self {
        Self {
            wire,
            is_pooled,
            packet_bytes,
            is_known_open: false,
        }
    }
}

pub(super) fn transaction_ended() -> Failure {
    let message = "the database has already ended this transaction, as it does after a deadlock; nothing was counted";
    Failure::Rejected(Error::new(ErrorKind::TransactionAborted, message))
}

#[async_trait]
impl Wire for CallersLink<'_> {
    fn family(&self) -> Family {
        self.wire.family()
    }

    fn packet_bytes(&self) -> usize {
        self.packet_bytes
    }

    async fn execute(&mut self, script: &Arc<str>) -> Step<usize> {
        self.wire.execute(script).await
    }

    async fn query(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        match self.is_pooled {
            true => self.wire.query_once(sql, parameters, shape).await,
            false => self.wire.query(sql, parameters, shape).await,
        }
    }
}

#[async_trait]
impl Link for CallersLink<'_> {
    fn wire(&mut self) -> &mut dyn Wire {
        self
    }

    /// MySQL and SQLite roll a whole transaction back after some errors, and then commit each later
    /// statement by itself. PostgreSQL refuses those.
    async fn before_writing(&mut self) -> Step<()> {
        if std::mem::replace(&mut self.is_known_open, true) {
            return Ok(());
        }
        let (probe, succeeds_inside) = match self.family() {
            Family::Postgres => return Ok(()),
            Family::Mysql => (
                "SAVEPOINT counter_store; RELEASE SAVEPOINT counter_store",
                true,
            ),
            Family::Sqlite => ("BEGIN; ROLLBACK", false),
        };
        match (self.wire.execute(&probe.into()).await, succeeds_inside) {
            (Ok(_), true) | (Err(Failure::Rejected(_)), false) => Ok(()),
            (Ok(_) | Err(Failure::Rejected(_)), _) => Err(transaction_ended()),
            (Err(failure), _) => Err(failure),
        }
    }
}

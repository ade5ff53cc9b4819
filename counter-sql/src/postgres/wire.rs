//! Statements on one connection.

use std::{
    collections::HashMap,
    future::poll_fn,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use async_trait::async_trait;
use counter_core::{Error, ErrorKind};
use futures_util::future::join3;
use tokio::{io::AsyncReadExt, net::TcpStream, task::JoinHandle};
use tokio_postgres::{
    AsyncMessage, Client, Connection, SimpleQueryMessage, Statement, error::SqlState, types::Type,
};

use super::{
    stream::{Bound, Io, Opened, Route},
    values::{fault, fault_in_commit, stream, typed},
};
use crate::{
    address::Address,
    wire::{Database, Fault, Health, OwnedWire, Request, Visit, Wire},
};

/// More than the store has statements of its own.
const MOST_PREPARED: usize = 200;

pub(super) struct PostgresWire {
    client: Client,
    reader: Reader,
    /// A pooler may hand each request to another server process, which has other clients' statements.
    is_pooled: bool,
    prepared: HashMap<Arc<str>, Statement>,
    /// The server has warned that it did not wait for its synchronous standby.
    unreplicated: Arc<AtomicBool>,
    twin: Option<std::net::TcpStream>,
    route: Route,
    address: Arc<Address>,
}

/// The task that moves the connection's bytes.
struct Reader(JoinHandle<()>);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl PostgresWire {
    pub(super) async fn start(
        client: Client,
        mut connection: Connection<Box<dyn Io>, Bound<Box<dyn Io>>>,
        twin: Option<std::net::TcpStream>,
        route: Route,
        address: Arc<Address>,
    ) -> Result<Self, Fault> {
        let unreplicated = Arc::new(AtomicBool::new(false));
        let flag = unreplicated.clone();
        let reader = Reader(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|task| connection.poll_message(task)).await {
                // The warning has no code of its own, and its text is translated.
                if let AsyncMessage::Notice(notice) = message
                    && notice.routine() == Some("SyncRepWaitForLSN")
                {
                    flag.store(true, SeqCst);
                }
            }
        }));
        let mut wire = Self {
            client,
            reader,
            is_pooled: true,
            prepared: HashMap::new(),
            unreplicated,
            twin,
            route,
            address,
        };
        // A pooler makes up the process id that it announces at the login.
        let serving = wire
            .client
            .query_typed("SELECT pg_catalog.pg_backend_pid()", &[])
            .await;
        let serving = serving
            .map_err(fault)?
            .first()
            .and_then(|row| row.try_get::<_, i32>(0).ok())
            .map(i64::from);
        wire.is_pooled = wire.address.unprepared || serving != wire.announced_process().await;
        Ok(wire)
    }

    /// The driver gives this away only as a part of a request to cancel.
    async fn announced_process(&mut self) -> Option<i64> {
        let (near, mut far) = tokio::io::duplex(1024);
        let Opened {
            stream, negotiated, ..
        } = Opened::plain(near, None);
        let token = self.client.cancel_token();
        token.cancel_query_raw(stream, negotiated).await.ok()?;
        let _length_and_code = far.read_u64().await.ok()?;
        far.read_i32().await.ok().map(i64::from)
    }

    fn check_replicated<T>(&self, value: T) -> Result<T, Fault> {
        if !self.unreplicated.swap(false, SeqCst) {
            return Ok(value);
        }
        let message = "the wait for the synchronous standby was cancelled, so a failover could take the commit back";
        Err(Fault::Lost(Error::new(ErrorKind::NotApplied, message)))
    }

    async fn prepare(&mut self, sql: &Arc<str>, types: &[Type]) -> Result<Statement, Fault> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare_typed(sql, types).await.map_err(fault)?;
        if self.prepared.len() < MOST_PREPARED {
            self.prepared.insert(sql.clone(), statement.clone());
        }
        Ok(statement)
    }
}

#[async_trait]
impl Wire for PostgresWire {
    fn database(&self) -> Database {
        Database::Postgres
    }

    async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
        self.execute(&script.into()).await.map(drop)
    }

    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        let parameters = request.parameters.iter().map(typed);
        let rows = if self.is_pooled || !request.stays_prepared {
            self.client
                .query_typed_raw(request.sql, Vec::from_iter(parameters))
                .await
        } else {
            let (values, types): (Vec<_>, Vec<_>) = parameters.unzip();
            let statement = self.prepare(request.sql, &types).await?;
            self.client.query_raw(&statement, values).await
        };
        self.check_replicated(stream(rows, visit).await?)
    }
}

#[async_trait]
impl OwnedWire for PostgresWire {
    async fn execute(&mut self, script: &Arc<str>) -> Result<usize, Fault> {
        let messages = self.client.simple_query(script).await.map_err(fault)?;
        let is_row = |message: &&_| matches!(message, SimpleQueryMessage::Row(_));
        self.check_replicated(messages.iter().filter(is_row).count())
    }

    fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    async fn query_in_transaction(
        &mut self,
        begin: &Arc<str>,
        request: Request<'_>,
        visit: Visit<'_>,
    ) -> Result<(), Fault> {
        let (client, parameters) = (
            &self.client,
            Vec::from_iter(request.parameters.iter().map(typed)),
        );
        let query =
            async { stream(client.query_typed_raw(request.sql, parameters).await, visit).await };
        // Each is sent when it is first polled, so they go out together and in this order.
        let (begun, ran, committed) = join3(
            client.batch_execute(begin),
            query,
            client.batch_execute("COMMIT"),
        )
        .await;
        match (begun, ran, committed) {
            (_, Ok(()), Ok(())) => self.check_replicated(()),
            (_, Ok(()), Err(cause)) => Err(fault_in_commit(cause)),
            // The statement was refused, as its transaction had failed already.
            (Err(cause), Err(Fault::Reported(code, _)), Ok(()))
                if code.state == SqlState::IN_FAILED_SQL_TRANSACTION.code() =>
            {
                Err(fault(cause))
            }
            (_, Err(fault), Ok(())) => Err(fault),
            // Only a commit that was answered shows that the transaction has ended.
            (_, Err(fault), Err(_)) => Err(Fault::Lost(fault.into_error())),
        }
    }

    fn health(&self) -> Health {
        // The reader may not have run since the server hung up, so ask the socket itself.
        let peeked = self.twin.as_ref().map(|twin| twin.peek(&mut [0]));
        match peeked {
            _ if self.client.is_closed() => Health::Broken,
            Some(Err(cause)) if cause.kind() == io::ErrorKind::WouldBlock => Health::Sound,
            _ => Health::Unknown,
        }
    }

    async fn hang_up(self: Box<Self>, is_busy: bool) {
        let Self {
            client,
            mut reader,
            is_pooled,
            prepared,
            twin,
            mut route,
            address,
            ..
        } = *self;
        // A busy process does not notice that its client has gone. Behind a pooler we wait for the
        // server's timers instead, because a cancel whose sender hangs up crashes PgBouncer 1.18.
        if is_busy
            && !is_pooled
            && !client.is_closed()
            && let Ok(opened) = route.open(&address).await
        {
            let token = client.cancel_token();
            let _ = token
                .cancel_query_raw(opened.stream, opened.negotiated)
                .await;
        }
        drop((client, prepared));
        let _ = (&mut reader.0).await;
        until_closed(twin).await;
    }
}

/// The server closes its end only when its process has gone.
async fn until_closed(twin: Option<std::net::TcpStream>) {
    if let Some(Ok(mut socket)) = twin.map(TcpStream::from_std) {
        let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
    }
}

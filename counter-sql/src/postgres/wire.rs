//! Statements on one connection.

use std::{
    collections::HashMap,
    error::Error as StdError,
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use async_trait::async_trait;
use counter_core::{Error, ErrorKind};
use futures_util::{TryStreamExt, future::join3};
use tokio::{io::AsyncReadExt, net::TcpStream, task::JoinHandle};
use tokio_postgres::{
    AsyncMessage, Client, Connection, Row, RowStream, SimpleQueryMessage, Statement,
    error::{Severity, SqlState},
    types::{FromSql, ToSql, Type},
};

use super::{
    classify,
    stream::{Bound, Io, Opened, Route},
};
use crate::{
    address::Address,
    protocol::{Failure, Step},
    sql::{
        Family,
        wire::{Cell, Health, OwnedWire, Parameter, Record, Shape, Visit, Wire},
    },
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
    ) -> Step<Self> {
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
        let sql = "SELECT pg_catalog.pg_backend_pid()".into();
        let serving = wire.query(&sql, &[], Shape { texts: 0, ints: 1 }).await?;
        let serving = serving.first().map(|record| record.ints[0]);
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

    fn check_replicated<T>(&self, value: T) -> Step<T> {
        if !self.unreplicated.swap(false, SeqCst) {
            return Ok(value);
        }
        let message = "the wait for the synchronous standby was cancelled, so a failover could take the commit back";
        Err(Failure::Lost(Error::new(ErrorKind::NotApplied, message)))
    }

    async fn prepare(&mut self, sql: &Arc<str>, types: &[Type]) -> Step<Statement> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self
            .client
            .prepare_typed(sql, types)
            .await
            .map_err(failed)?;
        if self.prepared.len() < MOST_PREPARED {
            self.prepared.insert(sql.clone(), statement.clone());
        }
        Ok(statement)
    }
}

fn typed<'a>(parameter: &'a Parameter<'_>) -> (&'a (dyn ToSql + Sync), Type) {
    match parameter {
        Parameter::One(Cell::Int(number)) => (number, Type::INT8),
        Parameter::One(Cell::Text(text)) => (text, Type::TEXT),
        Parameter::Ints(numbers) => (numbers, Type::INT8_ARRAY),
        Parameter::Texts(texts) => (texts, Type::TEXT_ARRAY),
    }
}

#[async_trait]
impl Wire for PostgresWire {
    fn family(&self) -> Family {
        Family::Postgres
    }

    async fn execute(&mut self, script: &Arc<str>) -> Step<usize> {
        let messages = self.client.simple_query(script).await.map_err(failed)?;
        let is_row = |message: &&_| matches!(message, SimpleQueryMessage::Row(_));
        self.check_replicated(messages.iter().filter(is_row).count())
    }

    async fn for_each(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
        visit: Visit<'_>,
    ) -> Step<()> {
        let parameters = Vec::from_iter(parameters.iter().map(typed));
        stream(
            self.client.query_typed_raw(sql, parameters).await,
            shape,
            visit,
        )
        .await
    }

    async fn query(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        let parameters = parameters.iter().map(typed);
        let rows = if self.is_pooled {
            self.client
                .query_typed_raw(sql, Vec::from_iter(parameters))
                .await
        } else {
            let (values, types): (Vec<_>, Vec<_>) = parameters.unzip();
            let statement = self.prepare(sql, &types).await?;
            self.client.query_raw(&statement, values).await
        };
        self.check_replicated(collect(rows, shape).await?)
    }
}

type Rows = Result<RowStream, tokio_postgres::Error>;

async fn collect(rows: Rows, shape: Shape) -> Step<Vec<Record>> {
    let mut records = Vec::new();
    let mut keep = |record| {
        records.push(record);
        Ok(())
    };
    stream(rows, shape, &mut keep).await.map(|()| records)
}

async fn stream(rows: Rows, shape: Shape, visit: Visit<'_>) -> Step<()> {
    let mut rows = pin!(rows.map_err(failed)?);
    loop {
        match rows.try_next().await {
            Ok(Some(row)) => visit(decode(&row, shape).map_err(failed)?)?,
            Ok(None) => return Ok(()),
            // Outside a transaction, the commit follows the statement's last word.
            Err(cause) if rows.rows_affected().is_some() => {
                return Err(failed(cause).during_commit());
            }
            Err(cause) => return Err(failed(cause)),
        }
    }
}

#[async_trait]
impl OwnedWire for PostgresWire {
    fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    async fn query_in_transaction(
        &mut self,
        begin: &Arc<str>,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        let (client, parameters) = (&self.client, Vec::from_iter(parameters.iter().map(typed)));
        let query = async { collect(client.query_typed_raw(sql, parameters).await, shape).await };
        // Each is sent when it is first polled, so they go out together and in this order.
        let (begun, records, committed) = join3(
            client.batch_execute(begin),
            query,
            client.batch_execute("COMMIT"),
        )
        .await;
        match (begun, records, committed) {
            (_, Ok(records), Ok(())) => self.check_replicated(records),
            (_, Ok(_), Err(cause)) => Err(failed(cause).during_commit()),
            // The statement was refused, as its transaction had failed already.
            (Err(cause), Err(Failure::Lost(error)), Ok(())) if is_aborted(&error) => {
                Err(failed(cause))
            }
            (_, Err(failure), Ok(())) => Err(failure),
            // Only a commit that was answered shows that the transaction has ended.
            (_, Err(failure), Err(_)) => Err(Failure::Lost(failure.into_error())),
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

/// An integer of any width.
struct Integer(i64);

impl FromSql<'_> for Integer {
    fn from_sql(kind: &Type, bytes: &[u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(match *kind {
            Type::INT4 => i32::from_sql(kind, bytes)?.into(),
            _ => i64::from_sql(kind, bytes)?,
        }))
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::INT4 | Type::INT8)
    }
}

fn decode(row: &Row, shape: Shape) -> Result<Record, tokio_postgres::Error> {
    let text = |at| row.try_get(at);
    Record::decode(shape, text, |at| row.try_get(at).map(|Integer(it)| it))
}

pub(super) fn describe(cause: &tokio_postgres::Error) -> String {
    match (cause.as_db_error(), cause.source()) {
        (Some(reported), _) => reported.message().to_owned(),
        (None, Some(source)) => format!("{cause}: {source}"),
        (None, None) => cause.to_string(),
    }
}

fn is_aborted(error: &Error) -> bool {
    let cause = error
        .source()
        .and_then(|it| it.downcast_ref::<tokio_postgres::Error>());
    cause.and_then(|it| it.code()) == Some(&SqlState::IN_FAILED_SQL_TRANSACTION)
}

/// Only a plain ERROR leaves the session alive and says that the statement was undone.
fn failed(cause: tokio_postgres::Error) -> Failure {
    let reported = cause.as_db_error();
    let reported = reported.filter(|it| it.parsed_severity() == Some(Severity::Error));
    let state = reported.map(|it| it.code().clone());
    let error = Error::new(ErrorKind::NotApplied, describe(&cause)).with_source(cause);
    match state {
        Some(state) => classify(state.code(), error),
        None => Failure::Lost(error),
    }
}

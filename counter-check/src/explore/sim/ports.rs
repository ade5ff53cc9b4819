//! The ports of the shipped code. Each call becomes one request in the process's mailbox.

use std::{io, time::Duration};

use async_trait::async_trait;
use counter_core::{
    Consumer, Durability, Error, ErrorKind, Key, Reading, Result, StoreId, Writer,
    commit::{Backlog, Database, Failure, Session, Step, Wait},
    feed::{Stretch, Window},
    rules::{self, Effects, Increment, Member, Pending, Plan, Question, Seen, Wanted},
};
use counter_memory::protocol::JournalFile;
use counter_redis::protocol::{Claim, Connection, Connector, Posting, Update, Witness};

use super::{
    Reply, Request,
    disk::Access,
    mailbox::Mailbox,
    redis::Command,
    sql::{Search, Statement},
};
use crate::{history::Response, recipes::PlainCache};

/// Takes the contents of the expected kind of reply, and makes an error of any other.
macro_rules! expect {
    ($reply:expr, Done, $error:expr) => {
        match $reply.await {
            Reply::Done => Ok(()),
            other => Err($error(other)),
        }
    };
    ($reply:expr, $kind:ident, $error:expr) => {
        match $reply.await {
            Reply::$kind(contents) => Ok(contents),
            other => Err($error(other)),
        }
    };
}

fn broken(_: Reply) -> Error {
    Error::new(ErrorKind::NotApplied, "the connection broke")
}

fn failure(reply: Reply) -> Failure {
    match reply {
        Reply::Blocked => Failure::Blocked(Error::new(ErrorKind::NotApplied, "a row is locked")),
        Reply::Overflow => Failure::Overflow,
        Reply::Missed => Failure::Missed,
        other => Failure::Lost(broken(other)),
    }
}

fn disk_error(_: Reply) -> io::Error {
    io::Error::other("input/output error")
}

#[async_trait]
impl Database for Mailbox {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(self.connect_to_sql()))
    }

    fn durability(&self) -> Durability {
        Durability::Durable
    }

    fn store_id(&self) -> Option<StoreId> {
        Some(StoreId::new(1))
    }

    fn takes_several_groups(&self, _last_took: Duration) -> bool {
        true
    }

    async fn pending(&self, after: u64, limit: usize) -> Step<Backlog> {
        if !self.state().has_pending_adds {
            return Ok(Backlog::default());
        }
        expect!(self.search(Search::Pending(after, limit)), Backlog, failure)
    }

    async fn keys_with_due(&self, limit: usize) -> Step<Vec<Key>> {
        expect!(self.search(Search::Due(limit)), Keys, failure)
    }

    async fn find_member(
        &self,
        member: &str,
        _name: Option<&str>,
        limit: usize,
    ) -> Step<Vec<Member>> {
        expect!(
            self.search(Search::Member(member.into(), limit)),
            Members,
            failure
        )
    }

    /// The two tables are read at different moments, as the port allows.
    async fn feed_window(
        &self,
        consumer: &Consumer,
        stretch: &Stretch,
        limit: usize,
    ) -> Step<Window> {
        let values = Search::Values(consumer.clone(), stretch.clone(), limit);
        let marks = Search::Marks(consumer.clone(), stretch.clone(), limit);
        Ok(Window {
            values: expect!(self.search(values), Window, failure)?.values,
            marks: expect!(self.search(marks), Window, failure)?.marks,
        })
    }

    async fn list_writers(&self) -> Step<Vec<Writer>> {
        let rows = expect!(self.ask(Request::Writers), Writers, failure)?;
        let writers = rows.into_iter().map(|(id, row, silence)| {
            let writer = Writer::new(id, silence, Vec::new()).with_origin(row.origin);
            writer.with_flushes_done(row.flushes_done)
        });
        Ok(writers.collect())
    }
}

struct SqlSession {
    mailbox: Mailbox,
    id: u32,
}

impl SqlSession {
    async fn run(&self, statement: Statement) -> Reply {
        self.mailbox.ask(Request::Sql(self.id, statement)).await
    }
}

impl Drop for SqlSession {
    fn drop(&mut self) {
        self.mailbox.state().closed_sessions.push(self.id);
    }
}

#[async_trait]
impl Session for SqlSession {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        expect!(self.run(Statement::Read(keys.into())), Readings, failure)
    }

    fn can_apply(&self, plan: &Plan) -> bool {
        plan.is_plain() || !self.mailbox.state().always_locks
    }

    async fn apply(&mut self, plan: &Plan) -> Step<Vec<Reading>> {
        let apply = Statement::Apply(Box::new(plan.clone()));
        expect!(self.run(apply), Readings, failure)
    }

    async fn look(&mut self, questions: &[Question]) -> Step<Option<Vec<Seen>>> {
        if self.mailbox.state().always_locks {
            return Ok(None);
        }
        expect!(self.run(Statement::Look(questions.into())), Seen, failure).map(Some)
    }

    async fn begin(&mut self, wait: Wait) -> Step<()> {
        let begin = Statement::Begin(wait != Wait::Never);
        expect!(self.run(begin), Done, failure)
    }

    async fn load(&mut self, wanted: &Wanted) -> Step<rules::Loaded> {
        expect!(self.run(Statement::Load(wanted.clone())), Loaded, failure).map(|it| *it)
    }

    async fn store(&mut self, effects: &Effects) -> Step<()> {
        expect!(
            self.run(Statement::Store(Box::new(effects.clone()))),
            Done,
            failure
        )
    }

    async fn add_in_bulk(&mut self, deltas: &[(Key, i64)]) -> Step<bool> {
        let increment = |(key, delta): &(Key, i64)| Increment::plain(key.clone(), *delta);
        let add = Statement::AddInBulk(Box::new(Plan {
            increments: deltas.iter().map(increment).collect(),
            ..Plan::default()
        }));
        expect!(self.run(add), Done, failure).map(|()| true)
    }

    async fn commit(&mut self) -> Step<()> {
        expect!(self.run(Statement::Commit), Done, failure)
    }

    async fn rollback(&mut self) -> Step<()> {
        expect!(self.run(Statement::Rollback), Done, failure)
    }
}

impl Mailbox {
    fn connect_to_sql(&self) -> SqlSession {
        let (mailbox, id) = (self.clone(), self.state().new_id());
        SqlSession { mailbox, id }
    }

    async fn search(&self, search: Search) -> Reply {
        self.connect_to_sql().run(Statement::Search(search)).await
    }

    /// A transaction of the application that records a pending add.
    pub async fn record_in(&self, key: &Key, delta: i64, commits: bool) -> Response {
        let (session, key) = (self.connect_to_sql(), key.clone());
        for statement in [
            Statement::Begin(true),
            Statement::Record(Pending { seq: 0, key, delta }),
        ] {
            if session.run(statement).await != Reply::Done {
                return Response::Failed;
            }
        }
        self.state().recorded += 1;
        // A rollback too comes only after others have had their turn.
        match session
            .run(if commits {
                Statement::Commit
            } else {
                Statement::Read(Vec::new())
            })
            .await
        {
            _ if !commits => Response::Failed,
            Reply::Done => Response::Done,
            _ => Response::Unknown,
        }
    }

    /// A feed's consumer writes changes to its own table.
    pub async fn write_copy(&self, changes: Vec<(Key, Reading)>, by_version: bool) -> Result<()> {
        let write = Statement::WriteCopy {
            changes,
            by_version,
        };
        expect!(self.connect_to_sql().run(write), Done, broken)
    }

    async fn redis(&self, command: Command) -> Reply {
        self.ask(Request::Redis(command)).await
    }
}

pub struct RedisConnection {
    mailbox: Mailbox,
    run: u32,
}

impl Connector for Mailbox {
    type Connection = RedisConnection;

    async fn connect(&self) -> Result<RedisConnection> {
        let run = expect!(self.redis(Command::Connect), Connected, broken)?;
        let mailbox = self.clone();
        Ok(RedisConnection { mailbox, run })
    }
}

impl Connection for RedisConnection {
    async fn lookup(&self, keys: &[Key], known: &[Witness]) -> Result<Vec<Option<Reading>>> {
        let lookup = Command::Lookup(self.run, keys.into(), known.into());
        expect!(self.mailbox.redis(lookup), Found, broken)
    }

    async fn claim(&self, keys: &[Key], attempt: u64, known: &[Witness]) -> Result<Vec<Claim>> {
        let claim = Command::Claim(self.run, keys.into(), attempt, known.into());
        expect!(self.mailbox.redis(claim), Claims, broken)
    }

    async fn publish(&self, updates: &[(Key, Update)], known: &[Witness]) -> Result<()> {
        let publish = Command::Publish(self.run, updates.into(), known.into());
        expect!(self.mailbox.redis(publish), Done, broken)
    }

    async fn post(&self, slot: usize, candidate: Witness) -> Result<Option<Posting>> {
        if self.mailbox.state().has_lasting_witness {
            let (witness, age, left) = (Witness(0), Duration::ZERO, Duration::from_secs(86_400));
            return Ok(Some(Posting { witness, age, left }));
        }
        let post = Command::Post(self.run, slot, candidate);
        expect!(self.mailbox.redis(post), Posting, broken).map(Some)
    }
}

#[async_trait]
impl PlainCache for Mailbox {
    async fn get(&self, name: &str) -> Result<Option<i64>> {
        expect!(self.redis(Command::Get(name.into())), Number, broken)
    }

    async fn increment(&self, name: &str, delta: i64) -> Result<()> {
        let increment = Command::Increment(name.into(), delta);
        expect!(self.redis(increment), Done, broken)
    }

    async fn set_if_absent(&self, name: &str, value: i64, life: Duration) -> Result<bool> {
        let set = Command::SetIfAbsent(name.into(), value, life);
        Ok(expect!(self.redis(set), Flags, broken)? == [true])
    }

    async fn delete(&self, name: &str) -> Result<()> {
        expect!(self.redis(Command::Delete(name.into())), Done, broken)
    }
}

pub struct Journal {
    pub mailbox: Mailbox,
}

impl Journal {
    async fn change(&self, access: Access) -> io::Result<()> {
        expect!(self.mailbox.ask(Request::Disk(access)), Done, disk_error)
    }
}

#[async_trait]
impl JournalFile for Journal {
    fn place(&self) -> String {
        "on the simulated disk".into()
    }

    async fn read(&self) -> io::Result<Option<Vec<u8>>> {
        let read = Request::Disk(Access::Read);
        expect!(self.mailbox.ask(read), Bytes, disk_error)
    }

    async fn replace(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.change(Access::Replace(bytes)).await
    }

    async fn append(&self, bytes: Vec<u8>, sync: bool) -> io::Result<()> {
        self.change(Access::Append(bytes, sync)).await
    }

    async fn make_room(&self) -> io::Result<()> {
        Ok(())
    }

    async fn sync(&self) -> io::Result<()> {
        self.change(Access::Sync).await
    }

    async fn remove(&self) -> io::Result<()> {
        self.change(Access::Remove).await
    }

    async fn release(&self) {}
}

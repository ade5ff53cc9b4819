//! Clears a place for a restore. Until that has ended, partition 0 bars every client from opening the store.

use std::io::BufRead;

use counter_core::{
    Dumped, Error, ErrorKind, Partitions, Result,
    commit::{Failure, Step, retrying},
    protocol::{Settings, TokioClock, dump::Reader},
};
use futures_util::future::BoxFuture;

use super::{
    config::RedisConfig,
    routing::{Primaries, integer},
};
use crate::partitioned::{
    Link, Range, Read, RedisStore, Request, Server,
    making::{Identity, Stage, each, identify},
    names::{FIRST_PAGE, STORE, Table},
    restore,
};

const REPLACE: &str = include_str!("script/replace.lua");

/// What a partition says of itself, if it exists.
pub(super) type Sign = Option<(Identity, Stage)>;

impl RedisStore {
    /// Loads a dump of any kind of store into an empty one, which it makes if need be. The store gets a
    /// new id and has no writers, so the journals of the old one cannot reach it. Open reservations keep
    /// their units and their deadlines, pending adds go into their counters, and expired tokens are left out.
    ///
    /// A token is put into every partition that its batch could be in, so that a retry finds it. That is
    /// all of them for a dump from SQL, and one for a dump from Redis with at least as many partitions.
    ///
    /// Memory stays bounded. The calling thread waits whenever `input` does.
    ///
    /// # Errors
    /// If the store is not empty, and then nothing has changed. If the dump is cut short or damaged,
    /// or Redis fails, the store refuses to open until another restore has succeeded.
    pub async fn restore(config: RedisConfig, mut input: impl BufRead + Send) -> Result<Dumped> {
        restore_here(config.settings, &mut input).await
    }
}

/// Boxed, so that it is compiled in this crate and not in the application's.
fn restore_here(
    settings: Settings,
    input: &mut (dyn BufRead + Send),
) -> BoxFuture<'_, Result<Dumped>> {
    Box::pin(async move {
        let reader = Reader::start(input)?;
        let primaries = Primaries::find(settings).await?;
        let (first, identity) = primaries.find_room().await.map_err(Failure::into_error)?;
        let link = primaries.link(identity).without_remaking();
        let restored = async {
            primaries
                .clear(first, identity)
                .await
                .map_err(Failure::into_error)?;
            let dumped = restore::load(&link, reader).await?;
            release(&primaries, &link)
                .await
                .map_err(Failure::into_error)?;
            Ok(dumped)
        };
        restored.await.map_err(|error: Error| {
            let message = format!(
                "{}; the store opens only once a restore has succeeded",
                error.message()
            );
            Error::new(error.kind(), message).with_source(error)
        })
    })
}

async fn release(primaries: &Primaries, link: &Link) -> Step<()> {
    let advance = || {
        link.identity
            .advance(primaries, Stage::Restoring, Stage::Ready)
    };
    primaries.persist(advance).await?;
    primaries.expect(Some((link.identity, Stage::Ready))).await
}

fn taken_over() -> Failure {
    let message = "another process has taken the store over, or Redis has lost it";
    Failure::Rejected(Error::new(ErrorKind::NotApplied, message))
}

fn wider(one: Partitions, other: Sign) -> Partitions {
    let other = other.map_or(one, |it| it.0.partitions);
    std::cmp::max_by_key(one, other, |it| it.count())
}

impl Primaries {
    async fn persist<T, F: Future<Output = Step<T>>>(&self, attempt: impl FnMut() -> F) -> Step<T> {
        let (clock, deadline) = (
            TokioClock::default(),
            self.locator.dialer.setup.times.deadline,
        );
        (retrying(&clock, deadline, attempt).await).map_err(Failure::Rejected)
    }

    pub(super) async fn sign(&self, partition: u16) -> Step<Sign> {
        self.persist(|| identify(self, partition)).await
    }

    async fn expect(&self, first: Sign) -> Step<()> {
        (self.sign(0).await? == first)
            .then_some(())
            .ok_or_else(taken_over)
    }

    /// Changes nothing. Returns what partition 0 says, and the store to make.
    async fn find_room(&self) -> Step<(Sign, Identity)> {
        let (first, setup) = (self.sign(0).await?, &self.locator.dialer.setup);
        let mut identity = self.new_identity().map_err(Failure::Rejected)?;
        match first {
            Some((_, Stage::Restoring)) => return Ok((first, identity)),
            Some((old, _)) => identity.partitions = setup.partitions.unwrap_or(old.partitions),
            None => {}
        }
        let in_use = each(wider(identity.partitions, first), |at| self.is_in_use(at)).await?;
        if in_use.contains(&true) {
            return Err(Failure::Rejected(Error::invalid(format!(
                "the store in {} has counters, tokens, reservations or write-behind writers, and a dump is restored only into an empty one",
                setup.place()
            ))));
        }
        Ok((first, identity))
    }

    async fn is_in_use(&self, partition: u16) -> Step<bool> {
        if self.sign(partition).await?.is_none() {
            return Ok(false);
        }
        let tables = [Table::TokenTimes, Table::ReservationTimes, Table::Writers];
        let request = Request {
            reads: vec![
                Read::Counters(Range::of_counters(&[]), 1),
                Read::Listed(tables.map(|it| it.under(&[])).into(), 1),
            ],
            ..Request::default()
        };
        let reply = self.persist(|| self.run(partition, &request)).await?;
        Ok(reply.found.iter().flatten().any(Option::is_some))
    }

    /// Replaces whatever is there with the empty partitions of a store that is being restored.
    async fn clear(&self, first: Sign, identity: Identity) -> Step<()> {
        // Until they are gone, partition 0 must tell the next restore of all the old partitions.
        let partitions = wider(identity.partitions, first);
        let clearing = Some((
            Identity {
                partitions,
                ..identity
            },
            Stage::Restoring,
        ));
        self.replace(0, first, clearing).await?;
        let mut signs = each(partitions, |at| self.sign(at)).await?;
        // So none of these is the partition of a later restore.
        self.expect(clearing).await?;
        signs[0] = clearing;
        let new = Some((identity, Stage::Restoring));
        let replace = |at: u16| {
            let new = match at {
                0 => clearing,
                _ => new.filter(|_| at < identity.partitions.count()),
            };
            self.replace(at, signs[usize::from(at)], new)
        };
        each(partitions, replace).await?;
        self.replace(0, clearing, new).await
    }

    async fn replace(&self, partition: u16, old: Sign, new: Sign) -> Step<()> {
        let [old, new] = [old, new].map(|it| it.map(|it| it.0.encode(it.1)).unwrap_or_default());
        let command = |keys: &[String; 2]| {
            let mut command = redis::cmd("EVAL");
            command.arg(REPLACE).arg(2).arg(keys);
            command.arg(STORE).arg(FIRST_PAGE).arg(&old).arg(&new);
            command
        };
        let replaced = self.persist(|| self.send(partition, true, command, integer));
        (replaced.await? == 1).then_some(()).ok_or_else(taken_over)
    }
}

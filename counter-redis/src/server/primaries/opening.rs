//! Opens a store on real servers.

use std::sync::Arc;

use counter_core::{
    Error, Partitions, Result, StoreId,
    commit::{Failure, retrying},
    protocol::{AnyClock, Settings, TokioClock},
};
use futures_util::future::{BoxFuture, join_all};
use tokio::runtime::Handle;
use tracing::Instrument;
use uuid::Uuid;

use super::{
    config::RedisConfig,
    dialer::Dialer,
    locator::Locator,
    routing::{Primaries, failure},
    setup::Setup,
};
use crate::partitioned::{
    Link, Ports, RedisStore,
    making::{self, Identity, Wish},
};

/// Up to 8 primaries get even shares of so many, and a group of writes is not cut too small.
const CLUSTER_PARTITIONS: u16 = 64;

impl RedisStore {
    /// Opens the store at this URL with the default [`RedisConfig`].
    pub async fn connect(url: &str) -> Result<Self> {
        Self::open(RedisConfig::new(url)).await
    }

    /// Opens a store, and makes it if it is missing. It needs a Tokio runtime with time and I/O, which
    /// must keep running for as long as the store is used. Calls may come from any runtime.
    ///
    /// # Errors
    /// If the configuration is wrong, or Redis cannot be reached, is older than 7.0, may evict the
    /// store's keys, or persists nothing while the URL does not say `volatile=true`.
    pub async fn open(config: RedisConfig) -> Result<Self> {
        open_here(config.settings).await
    }
}

/// Boxed, so that it is compiled in this crate and not in the application's.
fn open_here(settings: Settings) -> BoxFuture<'static, Result<RedisStore>> {
    Box::pin(open(settings).instrument(tracing::info_span!("open_redis")))
}

async fn open(settings: Settings) -> Result<RedisStore> {
    let primaries = Primaries::find(settings).await?;
    let setup = &primaries.locator.dialer.setup;
    let wish = Wish {
        new: primaries.new_identity()?,
        may_create: setup.settings.create_missing.unwrap_or(true),
        is_volatile: setup.is_volatile,
    };
    let open = || making::open(&*primaries, wish);
    let opened = retrying(&TokioClock::default(), setup.times.deadline, open).await?;
    let (identity, was_created) = opened.ok_or_else(|| {
        Error::invalid(format!(
            "there is no store in {}; check the URL and the prefix, or make one by writing to it",
            setup.place()
        ))
    })?;
    let count = identity.partitions.count();
    if let Some(wanted) = setup.partitions.filter(|it| *it != identity.partitions) {
        return Err(Error::invalid(format!(
            "the store has {count} partitions, and the URL asks for {}; only a dump and a restore can change that",
            wanted.count()
        )));
    }
    // A primary that is away now is checked when it is back.
    for reached in join_all((0..count).map(|partition| primaries.reach(partition))).await {
        if let Err(Failure::Rejected(error)) = reached {
            return Err(error);
        }
    }
    let link = primaries.link(identity);
    let (store, tasks) = RedisStore::assemble(link, Some(&setup.settings), was_created);
    tasks.into_iter().for_each(|task| drop(tokio::spawn(task)));
    Ok(store)
}

impl Primaries {
    pub(super) async fn find(settings: Settings) -> Result<Arc<Self>> {
        let dialer = Dialer::new(Setup::new(settings)?);
        let runtime = Handle::try_current()
            .map_err(|_| Error::invalid("a Redis store must be opened inside a Tokio runtime"))?;
        let locator = Locator::new(dialer).await;
        let locator = locator.map_err(|fault| failure(fault, false).into_error())?;
        Ok(Arc::new(Self::new(locator, runtime)))
    }

    pub(super) fn new_identity(&self) -> Result<Identity> {
        let usual = if self.locator.is_cluster {
            CLUSTER_PARTITIONS
        } else {
            1
        };
        Ok(Identity {
            id: StoreId::new(Uuid::new_v4().as_u128()),
            partitions: (self.locator.dialer.setup.partitions).unwrap_or(Partitions::new(usual)?),
        })
    }

    pub(super) fn link(self: &Arc<Self>, identity: Identity) -> Link {
        let ports = Ports {
            server: self.clone(),
            clock: AnyClock::new(TokioClock::default()),
            unique: Box::new(|| {
                // Each half of a random UUID has a few fixed bits, at different places.
                let (high, low) = Uuid::new_v4().as_u64_pair();
                (high ^ low).max(1)
            }),
        };
        let setup = &self.locator.dialer.setup;
        Link::new(
            ports,
            identity,
            setup.times,
            setup.place(),
            setup.is_volatile,
        )
    }
}

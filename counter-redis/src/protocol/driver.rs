//! Puts the lanes together.

use std::{pin::pin, sync::Arc};

use counter_core::{
    CounterStore, Error, Freshness, Result,
    protocol::{Clock, gathered_reads},
};
use futures_util::future::{join, join3, select};

use super::{
    lanes::{self, Lanes},
    link::Link,
    load::Loader,
    lookup,
    port::Connector,
    publish,
    timing::Timing,
    witness::Witnesses,
};

pub(crate) fn lanes<P: Connector, C: Clock, A: Fn() -> u64 + Send + Sync + 'static>(
    backing: Arc<dyn CounterStore>,
    connector: P,
    clock: C,
    attempts: A,
    timing: Timing,
) -> (
    impl Lanes + use<P, C, A>,
    impl Future<Output = ()> + Send + use<P, C, A>,
) {
    let link = Arc::new(Link::new(clock.clone(), timing));
    let witnesses = Arc::new(Witnesses::new(link.clone()));
    let (lookups, look_up) = lookup::lane(link.clone(), witnesses.clone());
    let (publisher, publish) = publish::lane(link.clone(), witnesses.clone());
    let attempts = Arc::new(attempts);
    let random = attempts.clone();
    let loader = Arc::new(Loader {
        backing: backing.clone(),
        link: link.clone(),
        witnesses: witnesses.clone(),
        publisher: publisher.clone(),
        attempts: move || attempts(),
    });
    let (loads, load) = gathered_reads(clock, timing.deadline, move |keys| {
        let loader = loader.clone();
        async move { loader.load(keys).await }
    });
    let lanes = lanes::Handles {
        link: link.clone(),
        witnesses: witnesses.clone(),
        lookups,
        loads,
        publisher,
    };
    let driver = async move {
        let keep = join(
            link.keep_connected(connector),
            witnesses.keep_renewed(&*backing, &*random),
        );
        select(pin!(join3(look_up, load, publish)), pin!(keep)).await;
    };
    (lanes, driver)
}

pub(crate) fn check_backing(backing: &dyn CounterStore) -> Result<()> {
    let (what, why) = match backing.guarantee().freshness() {
        Freshness::Linearizable if backing.records().is_ok_and(|it| it.partitions().is_some()) => (
            "Redis as the store",
            "it would be no faster, and versions fall in a failover",
        ),
        Freshness::Linearizable => return Ok(()),
        Freshness::Buffered { .. } => (
            "write-behind",
            "buffered values have no version; put write-behind above the cache",
        ),
        _ => ("another cache", "its readings may be stale"),
    };
    Err(Error::invalid(format!(
        "a cache cannot stand in front of {what}: {why}"
    )))
}

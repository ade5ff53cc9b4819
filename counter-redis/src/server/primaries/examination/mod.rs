//! A report on the servers of a store, and on the store in them.

mod store;

use std::{collections::BTreeSet, sync::Arc};

use counter_core::{Finding, Partitions, Result, Severity, commit::Failure, protocol::Settings};
use futures_util::future::{BoxFuture, join_all};
use redis::aio::MultiplexedConnection;
use tokio::runtime::Handle;

use super::{
    config::RedisConfig,
    dialer::{Dialer, Place, shown},
    facts::Facts,
    locator::Locator,
    node::prepare,
    replicas::Replicas,
    routing::{PRIVILEGES, Primaries},
    setup::Setup,
};
use crate::server::{examination::tls, fault::Fault};

impl RedisConfig {
    /// Checks each primary's version, eviction, persistence, memory, replicas and rights, and whether the
    /// store has all its partitions. It writes no key, and creates no store.
    ///
    /// It must be called inside a Tokio runtime.
    pub async fn examine(&self) -> Vec<Finding> {
        examine_here(self.settings.clone()).await
    }

    /// How many partitions the store has, or would get if it were made now. It creates no store.
    pub async fn partitions(&self) -> Result<Partitions> {
        let primaries = Primaries::find(self.settings.clone()).await?;
        Ok(
            match primaries.sign(0).await.map_err(Failure::into_error)? {
                Some((identity, _)) => identity.partitions,
                None => primaries.new_identity()?.partitions,
            },
        )
    }
}

/// Boxed, so that it is compiled in this crate and not in the application's.
fn examine_here(settings: Settings) -> BoxFuture<'static, Vec<Finding>> {
    Box::pin(async {
        match Setup::new(settings) {
            Ok(setup) => examine(setup).await.unwrap_or_else(|it| vec![finding(it)]),
            Err(error) => vec![Finding::problem(
                "settings",
                error.message(),
                "correct the setting",
            )],
        }
    })
}

/// A fault's own remedy for missing rights is a cache's.
fn finding(fault: Fault) -> Finding {
    match fault.finding.check() {
        check @ "privileges" => Finding::problem(check, fault.finding.message(), PRIVILEGES),
        _ => fault.finding,
    }
}

async fn examine(setup: Setup) -> Result<Vec<Finding>, Fault> {
    let locator = Locator::new(Dialer::new(setup)).await?;
    let places = BTreeSet::from_iter(locator.locate().await?.into_iter().map(|it| it.1));
    let primaries = Primaries::new(locator, Handle::current());
    let locator = &primaries.locator;
    let servers = Vec::from_iter(places.iter().map(|place| primary(locator, place)));
    let mut findings = by_server(join_all(servers).await.concat());
    findings.push(tls(&locator.dialer.setup.address));
    // The store reads nothing from a server that it would not count on.
    if findings.iter().all(|it| it.severity() != Severity::Problem) {
        findings.push(store::examine(&primaries).await.unwrap_or_else(|failure| {
            let remedy = "check the prefix, and that every primary is up";
            Finding::problem("store", failure.into_error().message(), remedy)
        }));
    }
    Ok(findings)
}

/// Says once what several servers have in common.
fn by_server(found: Vec<(String, Finding)>) -> Vec<Finding> {
    let mut groups = Vec::<(String, Finding)>::new();
    for (server, finding) in found {
        match groups.iter_mut().find(|it| it.1 == finding) {
            Some((servers, _)) => *servers += &format!(", {server}"),
            None => groups.push((server, finding)),
        }
    }
    let name = |(servers, it): &(String, Finding)| {
        reworded(it, it.severity(), format!("{servers}: {}", it.message()))
    };
    groups.iter().map(name).collect()
}

fn reworded(finding: &Finding, severity: Severity, message: String) -> Finding {
    let (check, remedy) = (finding.check(), finding.remedy().unwrap_or_default());
    match severity {
        Severity::Fine => Finding::fine(check, message),
        Severity::Warning => Finding::warning(check, message, remedy),
        _ => Finding::problem(check, message, remedy),
    }
}

async fn visit(dialer: &Dialer, place: &Place) -> Result<(MultiplexedConnection, Facts), Fault> {
    let steps = async {
        let mut server = dialer
            .connect(&dialer.node(place).await?, Arc::default())
            .await?;
        let facts = Facts::read(&mut server).await?;
        Ok((server, facts))
    };
    dialer.in_time(place, steps).await
}

/// The findings about a primary and its replicas, each with its server.
async fn primary(locator: &Arc<Locator>, place: &Place) -> Vec<(String, Finding)> {
    let (dialer, setup) = (&locator.dialer, &locator.dialer.setup);
    let (mut server, facts) = match visit(dialer, place).await {
        Ok(visited) => visited,
        Err(fault) => return vec![(shown(place), finding(fault))],
    };
    let mut own = vec![Finding::fine(
        "connection",
        "Redis answers, and accepts the login",
    )];
    own.extend(facts.findings(setup));
    if facts.field("role") != "master" {
        own.push(Fault::replica().finding);
    } else if own[1].severity() == Severity::Fine {
        let waiting = Replicas::new(place.clone(), locator.clone());
        own.push(
            match dialer.in_time(place, prepare(&mut server, &waiting)).await {
                Ok(()) => {
                    Finding::fine("privileges", "the user may use the commands and the prefix")
                }
                Err(fault) => finding(fault),
            },
        );
        own.extend([
            memory(&facts),
            waiting_for(facts.replicas(), setup.replicas),
        ]);
    }
    let places = replicas_of(&facts);
    let replicas = Vec::from_iter(places.iter().map(|it| replica(dialer, it)));
    let replicas = join_all(replicas).await.concat();
    let own = own.into_iter().map(|it| (shown(place), it));
    own.chain(replicas).collect()
}

fn replicas_of(facts: &Facts) -> Vec<Place> {
    let lines = (0..).map(|at| facts.field(&format!("slave{at}")));
    let place = |line: String| {
        let field = |name| line.split(',').find_map(|it| it.strip_prefix(name));
        Some(Some((
            field("ip=")?.to_owned(),
            field("port=")?.parse().ok()?,
        )))
    };
    lines.map_while(place).collect()
}

/// A replica matters only once it takes over, so nothing about it keeps the store from opening now.
async fn replica(dialer: &Dialer, place: &Place) -> Vec<(String, Finding)> {
    let found = match visit(dialer, place).await {
        Ok((_, facts)) => facts.findings(&dialer.setup).into(),
        Err(fault) => vec![finding(fault)],
    };
    let warn = |it: &Finding| {
        let message = match (it.severity(), it.check()) {
            (Severity::Problem, "version" | "eviction" | "persistence") => {
                format!(
                    "{}, and the store would refuse it after a failover",
                    it.message()
                )
            }
            (Severity::Problem, _) => format!("it could not be checked: {}", it.message()),
            _ => it.message().to_owned(),
        };
        let severity = it.severity().min(Severity::Warning);
        (
            format!("replica {}", shown(place)),
            reworded(it, severity, message),
        )
    };
    found.iter().map(warn).collect()
}

fn waiting_for(present: usize, wanted: Option<usize>) -> Finding {
    const CHECK: &str = "replicas";
    match (present, wanted.unwrap_or(present)) {
        (_, wanted) if wanted > present => Finding::problem(
            CHECK,
            format!(
                "the URL says replicas={wanted}, and the primary has {present}, so no write is confirmed"
            ),
            "add replicas, or take that option out",
        ),
        (0, _) => Finding::warning(
            CHECK,
            "the primary has no replica, so its counters are away while it is, and go with its disk",
            "add a replica, unless that is meant",
        ),
        (_, wanted) if wanted < present => Finding::warning(
            CHECK,
            format!(
                "the URL says replicas={wanted}, and the primary has {present}, so a failover can lose acknowledged writes"
            ),
            "take that option out, unless that is meant",
        ),
        _ => Finding::fine(
            CHECK,
            format!("each write waits for all of the primary's replicas, which number {present}"),
        ),
    }
}

fn memory(facts: &Facts) -> Finding {
    let [used, limit] =
        ["used_memory", "maxmemory"].map(|it| facts.field(it).parse().unwrap_or(0_u64));
    match limit {
        0 => Finding::fine("memory", "Redis has no maxmemory"),
        _ if used < limit - limit / 10 => {
            Finding::fine("memory", "Redis has used under 90% of its maxmemory")
        }
        _ => Finding::warning(
            "memory",
            "Redis has used over 90% of its maxmemory, and while it is full, adds fail",
            "raise maxmemory, add primaries or purge old periods",
        ),
    }
}

//! What each new connection finds out before it is used, so that no caller has to.

use std::sync::Arc;

use futures_util::future::{join3, try_join_all};
use redis::{RedisError, RedisResult, Value, from_redis_value};

use super::{
    RedisConnection,
    fault::{Fault, OLDEST_VERSION},
    greeting::Greeting,
    layout::Layout,
    wire::{Request, Routing, Wire, with_prelude},
};

/// Two equal shards put this many keys on one of them once in two billion times.
const PROBE_KEYS: usize = 32;

/// Where the probe's keys were found.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    OneServer,
    Shards,
    /// Redis is too full to keep them.
    Unknown,
}

/// What INFO says on one server; nothing if scripts may not ask.
pub(super) struct Report(String);

/// Checks that the servers allow all that we do, and finds out how requests must be sent.
pub(super) async fn probe(
    wire: Wire,
    greeting: Greeting,
    layout: Arc<Layout>,
    is_declared_proxy: bool,
) -> Result<RedisConnection, Fault> {
    let names = layout.probe_keys(PROBE_KEYS);
    let evictions = vec![String::new(); 2 * names.len()];
    // Nothing is written until it is known that it can be deleted.
    let try_out = |request| wire.request(Routing::Apart, request, &names[..1]);
    let (get, evict) = (
        try_out(Request::Get),
        try_out(Request::Publish(&evictions, "")),
    );
    let (rehearsed, got, evicted) = join3(rehearse(&wire, &names[0], false), get, evict).await;
    rehearsed?;
    got.and(evicted)?;

    let (routing, is_stamped) = if let Wire::Cluster(_) = wire {
        try_join_all(names.iter().map(|name| rehearse(&wire, name, false))).await?;
        (Routing::Apart, false)
    } else if is_declared_proxy || matches!(greeting, Greeting::HungUp) {
        // Even in front of one server, as a proxy can gain shards while we are connected.
        (Routing::Apart, require_runs(&wire, &names).await?)
    } else {
        match (spread(&wire, &names, &evictions).await?, &greeting) {
            (Spread::OneServer, Greeting::Redis { .. }) => (Routing::Together, false),
            (Spread::OneServer, _) => (Routing::Together, tell_runs(&wire, &names[..1]).await?),
            (Spread::Shards, _) => (Routing::Apart, require_runs(&wire, &names).await?),
            (Spread::Unknown, _) => (Routing::Apart, tell_runs(&wire, &names).await?),
        }
    };
    Ok(RedisConnection {
        wire,
        layout,
        greeting,
        routing,
        is_stamped,
    })
}

/// The reports of the servers behind a connection, each once.
pub(super) async fn reports(connection: &RedisConnection) -> Result<Vec<Report>, Fault> {
    let names = connection.layout.probe_keys(match connection.routing {
        Routing::Together => 1,
        Routing::Apart => PROBE_KEYS,
    });
    let ask = |name| rehearse(&connection.wire, name, true);
    let mut reports = try_join_all(names.iter().map(Vec::as_slice).map(ask)).await?;
    reports.retain(|report| report.run().is_some());
    reports.sort_by(|a, b| a.run().cmp(&b.run()));
    reports.dedup_by(|a, b| a.run() == b.run());
    Ok(reports)
}

async fn rehearse(wire: &Wire, name: &[u8], wants_report: bool) -> Result<Report, Fault> {
    let mut script = redis::cmd("EVAL");
    script.arg(with_prelude(include_str!("rehearse.lua")));
    script.arg(1).arg(name);
    script.arg(if wants_report { "report" } else { "" });
    let reply = from_redis_value(wire.send(script, name).await?);
    let (failed, text): (String, String) = reply.map_err(RedisError::from)?;
    match &*failed {
        "" => Ok(Report(text)),
        "SET" if text.contains("syntax error") => {
            let message = format!("Redis is older than {OLDEST_VERSION}: its SET has no KEEPTTL");
            Err(Fault::lasting("version", message, "upgrade it"))
        }
        _ => Err(Fault::from_text(&format!("{failed} in a script: {text}"))),
    }
}

/// Whether the servers of all these keys tell a script which run of theirs this is.
async fn tell_runs(wire: &Wire, names: &[Vec<u8>]) -> Result<bool, Fault> {
    let reports = try_join_all(names.iter().map(|name| rehearse(wire, name, true))).await?;
    if reports.iter().any(|it| it.field("role") == Some("slave")) {
        return Err(Fault::replica());
    }
    Ok(reports.iter().all(|report| report.run().is_some()))
}

async fn require_runs(wire: &Wire, names: &[Vec<u8>]) -> Result<bool, Fault> {
    if tell_runs(wire, names).await? {
        return Ok(true);
    }
    let message = "a proxy hides when Redis restarts with old data, and Redis does not let a \
                   script ask INFO for its run_id";
    let remedy = "grant +info and take INFO out of rename-command, or connect to Redis directly";
    Err(Fault::lasting("proxy", message, remedy))
}

/// Creates entries by one script, and looks for each where its own key leads.
async fn spread(wire: &Wire, names: &[Vec<u8>], evictions: &[String]) -> RedisResult<Spread> {
    let arguments = Layout::probe_claim_arguments();
    let claim = || wire.request(Routing::Together, Request::Claim(&arguments), names);
    let created = match claim().await {
        Err(error) if is_cross_shard(&error) => return Ok(Spread::Shards),
        created => created?,
    };
    let found = wire.request(Routing::Apart, Request::Get, names).await?;
    let exists = |entry: &Value| matches!(entry, Value::BulkString(_));
    let lost = |at: usize| created.get(at).is_some_and(exists) && created.get(at) != found.get(at);
    let mut is_sharded = false;
    if (0..names.len()).any(lost) {
        // An entry that the script still sees was not evicted, but is on another shard.
        let kept = claim().await?;
        is_sharded = (0..names.len()).any(|at| lost(at) && kept.get(at) == created.get(at));
    }
    (wire.request(Routing::Together, Request::Publish(evictions, ""), names)).await?;
    let found_count = found.iter().filter(|entry| exists(entry)).count();
    Ok(match (is_sharded, found_count > names.len() * 3 / 4) {
        (true, _) => Spread::Shards,
        (false, true) => Spread::OneServer,
        (false, false) => Spread::Unknown,
    })
}

/// Proxies have many words for it, so any plain refusal counts of a script that ran with one key.
fn is_cross_shard(error: &RedisError) -> bool {
    let is_plain_refusal =
        error.code() == Some("ERR") && !error.to_string().contains("user_script");
    is_plain_refusal || error.code() == Some("CROSSSLOT")
}

impl Report {
    pub fn field(&self, name: &str) -> Option<&str> {
        (self.0.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn run(&self) -> Option<&str> {
        self.field("run_id")
    }
}

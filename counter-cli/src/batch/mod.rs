//! `counter apply`.

mod format;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use counter_store::{Batch, Counters, Refusal};
use serde_json::json;

use crate::{
    output::{Columns, Report},
    stderr, text,
};

/// Room for the most operations, each with the longest key and member.
const MOST_BYTES: usize = 4 << 20;

pub const HELP: &str = r#"The batch is one JSON object of at most 4 MiB, with up to 1,000 operations:

  {"token": "order:17", "operations": [
    {"action": "add", "name": "quota", "period": "2026-12", "id": "ann", "delta": 5, "cap": 100},
    {"action": "add", "name": "quota", "id": "team:3", "delta": 5, "cap": 900}]}

The token and the period may be left out. Each action takes these further fields:

  add      delta [cap] [floor]    reserve  as, amount, cap, ttl [charge_on_expiry]
  require  [min] [max]            commit   as [amount]
  join     member [cap]           cancel   as
  leave    member                 abandon  as
  set      value                  extend   as, ttl
  raise    at_least               remove"#;

pub fn read(path: Option<&Path>) -> Result<Batch> {
    let input: Box<dyn Read + Send> = match path.filter(|it| *it != Path::new("-")) {
        Some(path) => {
            Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?)
        }
        None => Box::new(io::stdin()),
    };
    let mut bytes = Vec::new();
    text::decoded(input)
        .and_then(|it| it.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        .context("cannot read the batch")?;
    ensure!(
        bytes.len() <= MOST_BYTES,
        "the batch is too long; the limit is {} MiB",
        MOST_BYTES >> 20
    );
    format::parse(&bytes)
}

pub async fn apply(counters: &Counters, batch: Batch) -> Result<Report> {
    let outcome = counters.apply(batch.clone()).await?;
    if outcome.is_late() {
        stderr::say(format_args!(
            "warning: a commit is late; it counts, but its reservation had expired, so the cap may be passed"
        ));
    }
    let (mut lines, mut objects) = (Vec::new(), Vec::new());
    for (key, reading) in outcome.readings() {
        let columns = Columns::of_key(key).and("value", reading.value());
        lines.push(columns.to_string());
        objects.push(columns.and("held", reading.held()).json());
    }
    let json = json!({
        "counters": objects,
        "refused": outcome.reason().map(|it| it.code()),
        "operation": outcome.refusal().map(|it| it.operation()),
        "replay": outcome.is_replay(),
        "late": outcome.is_late(),
    });
    let explain = |refusal: Refusal| {
        let (at, reason) = (refusal.operation(), refusal.reason());
        let key = (batch.operations().get(at)).map(|it| format!(", on {}", it.key()));
        format!("{reason} (operations[{at}]{})", key.unwrap_or_default())
    };
    Ok(Report {
        refusal: outcome.refusal().map(explain),
        ..Report::new(lines.join("\n"), json)
    })
}

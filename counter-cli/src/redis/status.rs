//! `counter status`, with how evenly the store is filled.

use counter_store::{Fill, RedisStatus};
use serde_json::{Value, json};

use crate::output::Report;

/// Members and tokens take memory as counters do, and one counter's members cannot be spread.
fn size(fill: &Fill) -> u64 {
    fill.counters + fill.members + fill.tokens
}

/// One of so many parts of the store.
struct Part<'a> {
    fill: &'a Fill,
    percent_of_even: u64,
}

impl<'a> Part<'a> {
    fn new(fill: &'a Fill, parts: usize, status: &RedisStatus) -> Self {
        let share = match size(&status.fill) {
            0 => 1.0,
            whole => size(fill) as f64 * parts as f64 / whole as f64,
        };
        let percent_of_even = (share * 100.0).round() as u64;
        Self {
            fill,
            percent_of_even,
        }
    }

    fn text(&self) -> String {
        let Fill {
            counters,
            members,
            tokens,
            is_estimate,
            ..
        } = *self.fill;
        format!(
            "{}% of an even share\t{}{counters} counters, {members} members, {tokens} tokens",
            self.percent_of_even,
            if is_estimate { "about " } else { "" }
        )
    }

    fn json(&self) -> Value {
        json!({
            "counters": self.fill.counters,
            "counters_estimated": self.fill.is_estimate,
            "members": self.fill.members,
            "tokens": self.fill.tokens,
            "percent_of_even": self.percent_of_even,
        })
    }
}

pub fn describe(status: &RedisStatus) -> Report {
    let Report { text, json, .. } = Report::of_fields([
        ("format", status.format.into()),
        ("store_id", status.store_id.to_string().into()),
        ("counters", status.fill.counters.into()),
        ("counters_estimated", status.fill.is_estimate.into()),
        ("members", status.fill.members.into()),
        ("tokens", status.fill.tokens.into()),
        ("writers", status.writers.into()),
        ("silent_writers", status.silent_writers.into()),
        ("open_reservations", status.reservations.open.into()),
        ("expired_reservations", status.reservations.expired.into()),
        ("late_reservations", status.reservations.late.into()),
        ("partitions", status.partitions.len().into()),
    ]);
    let (mut text, mut json) = (text.unwrap_or_default(), json.unwrap_or_default());
    let partition = |fill| Part::new(fill, status.partitions.len(), status);
    let numbered = || status.partitions.iter().enumerate();
    for (name, found) in [
        ("emptiest_partition", numbered().min_by_key(|it| size(it.1))),
        ("fullest_partition", numbered().max_by_key(|it| size(it.1))),
    ] {
        if let Some((number, fill)) = found {
            text += &format!("\n{name}\t{number}\t{}", partition(fill).text());
            json[name] = number.into();
        }
    }
    json["by_partition"] = numbered().map(|it| partition(it.1).json()).collect();
    let mut primaries = Vec::new();
    for primary in &status.primaries {
        let part = Part::new(&primary.fill, status.primaries.len(), status);
        let (address, count) = (&primary.address, primary.partitions.len());
        text += &format!(
            "\nprimary\t{address}\t{} in {count} partitions",
            part.text()
        );
        let mut object = part.json();
        (object["address"], object["partitions"]) = (json!(address), json!(primary.partitions));
        primaries.push(object);
    }
    json["primaries"] = primaries.into();
    Report::new(text, json)
}

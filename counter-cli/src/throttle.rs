//! `counter throttle`.

use std::time::Duration;

use anyhow::Result;
use counter_store::{
    Counters,
    limiter::{Limit, Limiter},
};
use serde_json::json;

use crate::{arguments::Throttle, output::Report, stderr};

pub async fn run(counters: &Counters, options: Throttle) -> Result<Report> {
    let limit = match options.burst {
        Some(burst) => Limit::bucket_with_burst(&options.name, options.rate, burst)?,
        None => Limit::bucket(&options.name, options.rate)?,
    };
    let limiter = Limiter::new(counters);
    let answer = limiter.check(&limit, &options.id, options.cost).await?;
    // Only a check that has written can have added a bucket, and one that is refused stays cheap.
    if answer.is_admitted()
        && options.cost > 0
        && let Err(error) = limiter.clean_up().await
    {
        stderr::say(format_args!(
            "warning: idle buckets could not be removed: {error}"
        ));
    }
    let wait = answer.retry_after().map(seconds);
    let (text, refusal) = match wait {
        _ if answer.is_admitted() => (Some(answer.remaining().to_string()), None),
        Some(wait) => (
            Some(wait.to_string()),
            Some(format!("the rate would be passed; try again in {wait} s")),
        ),
        None => (
            None,
            Some("the cost is above the burst, so it can never fit".to_owned()),
        ),
    };
    let json = Some(json!({
        "refused": refusal.as_ref().map(|_| if wait.is_some() { "rate" } else { "burst" }),
        "remaining": answer.remaining(),
        "retry_after_seconds": wait,
        "whole_after_seconds": seconds(answer.whole_after()),
    }));
    Ok(Report {
        text,
        json,
        refusal,
    })
}

/// Rounded up to a millisecond, so that a script which sleeps so long has waited enough.
fn seconds(time: Duration) -> f64 {
    time.as_nanos().div_ceil(1_000_000) as f64 / 1000.0
}

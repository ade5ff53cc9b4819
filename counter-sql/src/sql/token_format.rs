//! How a token's record is stored: the fingerprint in hexadecimal, and the outcome as JSON.

use counter_core::{Reading, Reason, Refusal};
use serde::{Deserialize, Serialize};

use super::wire::malformed;
use crate::protocol::{Step, TokenRecord};

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    /// The operation's index and the reason.
    #[serde(borrow)]
    refused: Option<(usize, &'a str)>,
    /// Value (null if absent), held units and version.
    readings: Vec<(Option<i64>, i64, u64)>,
}

pub(super) fn encode(record: &TokenRecord) -> Step<[String; 2]> {
    let refused = |refusal: Refusal| (refusal.operation(), refusal.reason().code());
    let reading = |r: &Reading| (r.exists().then_some(r.value()), r.held(), r.version());
    let stored = Stored {
        refused: record.refusal.map(refused),
        readings: record.readings.iter().map(reading).collect(),
    };
    let fingerprint = format!("{:032x}", u128::from_be_bytes(record.fingerprint));
    Ok([
        fingerprint,
        serde_json::to_string(&stored).map_err(malformed)?,
    ])
}

/// A row with no outcome was only made to be locked.
pub(crate) fn decode(fingerprint: &str, outcome: &str) -> Step<Option<TokenRecord>> {
    let parse = || {
        let stored: Stored = serde_json::from_str(outcome).ok()?;
        let refusal = match stored.refused {
            Some((operation, code)) => Some(Refusal::new(operation, Reason::from_code(code)?)),
            None => None,
        };
        let reading = |(value, held, version)| match value {
            Some(value) => Reading::new(value, version).with_held(held),
            None => Reading::absent(version).with_held(held),
        };
        Some(TokenRecord {
            fingerprint: u128::from_str_radix(fingerprint, 16).ok()?.to_be_bytes(),
            refusal,
            readings: stored.readings.into_iter().map(reading).collect(),
        })
    };
    match outcome {
        "" => Ok(None),
        _ => parse().map(Some).ok_or_else(|| malformed("token record")),
    }
}

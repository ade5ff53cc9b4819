//! What a line of a dump can hold.

use serde::{Deserialize, Serialize};

use super::share::Share;
use crate::{
    Batch, Consumer, Error, Key, Result,
    rules::{ReservationState, TokenRecord},
};

/// One thing that a store keeps. Times are milliseconds since 1970.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    /// Name, period, id, value, version, the times at which it was made and last changed, the units
    /// that reservations hold, and those that were charged. An absent counter has no time of making.
    Counter(
        String,
        String,
        String,
        i64,
        i64,
        Option<i64>,
        i64,
        #[serde(default)] i64,
        #[serde(default)] i64,
    ),
    /// Name, period, id, member, and the time at which it joined.
    Member(String, String, String, String, i64),
    /// Token, fingerprint, outcome, the time at which it expires, and where its batch was. A partitioned
    /// store can have used one token for several batches, and then a later line expires no sooner.
    Token(
        String,
        String,
        String,
        i64,
        #[serde(default, skip_serializing_if = "Share::is_whole")] Share,
    ),
    /// Name, period, id, its own id, amount, whether expiry charges, state, and the time it is due.
    Reservation(String, String, String, String, i64, i64, i64, i64),
    /// Name, period, id, delta, and the time at which it was recorded.
    Pending(String, String, String, i64, i64),
    /// Name and consumer.
    Consumer(String, String),
    /// Name, period, id, consumer, the number of the offer or 0, and the acknowledged value.
    Mark(String, String, String, String, i64, i64),
}

impl Row {
    /// The row of a token.
    pub fn token(token: &str, record: &TokenRecord, expires_ms: i64, share: Share) -> Result<Self> {
        let digits = format!("{:032x}", u128::from_be_bytes(record.fingerprint));
        let outcome = serde_json::to_string(&record.outcome).map_err(|_| malformed_token())?;
        Ok(Self::Token(
            token.to_owned(),
            digits,
            outcome,
            expires_ms,
            share,
        ))
    }

    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Counter(name, period, id, ..) | Self::Pending(name, period, id, ..) => {
                Key::from_parts(name, period, id).map(drop)
            }
            Self::Reservation(name, period, id, reservation, _, _, state, _) => {
                if !(0..ReservationState::ALL.len() as i64).contains(state) {
                    return Err(Error::invalid("the reservation's state is unknown"));
                }
                let key = Key::from_parts(name, period, id)?;
                Batch::new().cancel(&key, reservation).validate()
            }
            Self::Consumer(name, consumer) => Consumer::new(name, consumer).map(drop),
            Self::Mark(name, period, id, consumer, ..) => Key::from_parts(name, period, id)
                .and(Consumer::new(name, consumer))
                .map(drop),
            Self::Member(name, period, id, member, _) => Batch::new()
                .join(&Key::from_parts(name, period, id)?, member)
                .validate(),
            Self::Token(token, fingerprint, outcome, ..) => {
                token_record(fingerprint, outcome)?;
                Batch::new().token(token).validate()
            }
        }
    }
}

/// A token's record from its two texts: hexadecimal digits, and JSON.
pub fn token_record(digits: &str, outcome: &str) -> Result<TokenRecord> {
    let fingerprint = u128::from_str_radix(digits, 16).map_err(|_| malformed_token())?;
    Ok(TokenRecord {
        fingerprint: fingerprint.to_be_bytes(),
        outcome: serde_json::from_str(outcome).map_err(|_| malformed_token())?,
    })
}

fn malformed_token() -> Error {
    Error::invalid("the token's outcome is malformed")
}

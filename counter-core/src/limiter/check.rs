//! What one call asks of its limits.

use std::{
    fmt::Display,
    sync::{Arc, OnceLock},
    time::Duration,
};

use sha2::{Digest, Sha256};
use smol_str::{SmolStr, ToSmolStr};

use super::{
    limit::{Limit, Refill},
    moment::{Moment, SECOND},
};
use crate::{
    Batch, Error, Result,
    limits::{TOKEN_BYTES, check_text},
};

/// The most limits in one [`Check`].
pub const CHECK_LIMITS: usize = 100;
/// The longest id in a [`Check`], in bytes of UTF-8.
pub const LIMITED_ID_BYTES: usize = 1024;

/// Well within the time for which an idle counter is kept: an older moment could find it gone.
const OLDEST_MOMENT: u64 = 30 * SECOND as u64;

/// Several limits that admit a call together, or are all left as they were.
///
/// ```
/// use counter_core::{Calendar, limiter::{Check, Limit, Window}};
///
/// let requests = Limit::bucket("requests", "10/s".parse()?)?;
/// let bytes = Limit::window("bytes", 1 << 30, Window::Month, &Calendar::utc())?;
/// let upload = Check::new().of(&requests, "ann", 1).of(&bytes, "ann", 4096);
/// upload.validate()?;
/// # Ok::<(), counter_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a check does nothing until a limiter is given it"]
pub struct Check {
    pub(super) parts: Vec<Part>,
    token: Option<Arc<Token>>,
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) limit: Limit,
    pub(super) id: SmolStr,
    pub(super) cost: u64,
}

#[derive(Debug)]
struct Token {
    text: String,
    life: Option<Duration>,
    first_attempt: OnceLock<Moment>,
}

impl Check {
    /// A check of no limits, which admits without asking the store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also takes `cost` units from this id's share of the limit. The id is whatever it displays as.
    /// A cost of 0 always fits, and only asks what remains.
    pub fn of(mut self, limit: &Limit, id: impl Display, cost: u64) -> Self {
        let (limit, id) = (limit.clone(), id.to_smolstr());
        self.parts.push(Part { limit, id, cost });
        self
    }

    /// Makes the check safe to repeat, from any process: for the store's retention time it is admitted
    /// or refused as it was at first, and counts once. The same token with other limits, ids or costs
    /// is another check.
    pub fn token(self, token: impl Into<String>) -> Self {
        self.under(token.into(), None)
    }

    /// As [`token`](Self::token), for a token that is [remembered for `life`](Batch::token_for).
    pub fn token_for(self, token: impl Into<String>, life: Duration) -> Self {
        self.under(token.into(), Some(life))
    }

    fn under(mut self, text: String, life: Option<Duration>) -> Self {
        self.token = Some(Arc::new(Token {
            text,
            life,
            first_attempt: OnceLock::new(),
        }));
        self
    }

    /// Checks the ids, the token and the number of limits. A limiter calls this before anything else.
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid), naming the part at fault.
    pub fn validate(&self) -> Result<()> {
        if self.parts.len() > CHECK_LIMITS {
            return Err(Error::invalid(format!(
                "the check has {} limits; the most is {CHECK_LIMITS}",
                self.parts.len()
            )));
        }
        for (index, part) in self.parts.iter().enumerate() {
            check_text("id", &part.id, LIMITED_ID_BYTES)?;
            if self.parts[..index].iter().any(|it| it.is_same_as(part)) {
                return Err(Error::invalid(format!(
                    "the check has the limit {:?} twice for the id {:?}",
                    part.limit.name(),
                    part.id
                )));
            }
        }
        (self.token.iter()).try_for_each(|token| check_text("token", &token.text, TOKEN_BYTES))
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// A retry under a token reuses the moment of the first attempt, and so sends the same batch.
    pub(super) fn moment(&self, now: Moment) -> Moment {
        let first = (self.token.as_ref()).map(|it| *it.first_attempt.get_or_init(|| now));
        let recent = first.filter(|first| first.abs_diff(now) < OLDEST_MOMENT);
        recent.unwrap_or(now)
    }

    /// The store's token covers all of the check but its moment. So if the store has seen that token on
    /// another batch, that was this check at another moment.
    pub(super) fn sign(&self, batch: Batch) -> Batch {
        let Some(token) = &self.token else {
            return batch;
        };
        let mut hash = Sha256::new_with_prefix(&token.text);
        for Part { limit, id, cost } in &self.parts {
            let (name, refill) = (limit.name(), refill_text(limit));
            hash.update(format!("\0{name}\0{refill}\0{id}\0{cost}"));
        }
        let digest = hash.finalize();
        let number = u128::from_be_bytes(std::array::from_fn(|at| digest[at]));
        let text = format!("limiter:{number:032x}");
        match token.life {
            Some(life) => batch.token_for(text, life),
            None => batch.token(text),
        }
    }
}

impl Part {
    fn is_same_as(&self, other: &Self) -> bool {
        (self.limit.name(), &self.id) == (other.limit.name(), &other.id)
            && refill_text(&self.limit) == refill_text(&other.limit)
    }
}

fn refill_text(limit: &Limit) -> String {
    match &limit.refill {
        Refill::Steadily(rate) => format!("{}/{}", rate.count(), rate.period().as_nanos()),
        Refill::AtEndOf(window, _) => window.code().to_owned(),
    }
}

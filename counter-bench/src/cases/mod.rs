//! The cases of `counter-bench compare`.

mod ads;
mod flush;
mod guarded;
mod open_reservations;
#[cfg(feature = "peers")]
mod peers;
mod place;
mod quotas;
#[cfg(feature = "peers")]
mod quotas_peer;
mod ranges;
mod record;
mod record_in;
mod redis;
mod redis_store;
mod sql;

use crate::comparison::Case;

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    cases.extend(sql::cases());
    cases.extend(guarded::cases());
    cases.extend(ads::cases());
    cases.extend(quotas::cases());
    #[cfg(feature = "peers")]
    cases.extend(quotas_peer::cases());
    cases.extend(open_reservations::cases());
    cases.extend(record_in::cases());
    cases.extend(ranges::cases());
    cases.extend(redis::cases());
    cases.extend(redis_store::cases());
    cases.extend(record::cases());
    #[cfg(feature = "peers")]
    cases.extend(peers::cases());
    cases.extend(flush::cases());
    cases
}

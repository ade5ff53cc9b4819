//! The cases of `counter-bench compare`.

mod ads;
mod flush;
mod guarded;
#[cfg(feature = "peers")]
mod peers;
mod record;
mod redis;
mod sql;

use crate::comparison::Case;

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    cases.extend(sql::cases());
    cases.extend(guarded::cases());
    cases.extend(ads::cases());
    cases.extend(redis::cases());
    cases.extend(record::cases());
    #[cfg(feature = "peers")]
    cases.extend(peers::cases());
    cases.extend(flush::cases());
    cases
}

//! The cases of `counter-bench compare`.

mod redis;
mod sql;

use crate::comparison::Case;

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    cases.extend(sql::cases());
    cases.extend(redis::cases());
    cases
}

//! What a store knows that decides whether a journal may be applied to it.

use std::time::Duration;

use crate::Key;

/// A store's answer about one writer. Times are by the store's clock, since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// Where the store is configured to be, which tells it from a copy with the same id. It holds no
    /// password, and is empty for a store that cannot be copied.
    pub place: String,
    /// When the store answered.
    pub now: Duration,
    /// If the writer is unknown, and the store has forgotten any: when the latest of them closed.
    pub forgotten_until: Option<Duration>,
    /// If the writer is retired or unknown, so that no barrier waits for it: the keys asked about that
    /// may have been set, removed or recounted since.
    pub overwritten: Vec<Key>,
    /// How long the store remembers a token, if it says.
    pub token_retention: Option<Duration>,
}

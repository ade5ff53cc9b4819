//! The counts that a failed `close` of a write-behind store hands back.

use crate::{Error, Key};

struct Unsent(Vec<(Key, i64)>);
struct InDoubt(Vec<(Key, i64)>);

impl Error {
    /// The same error, handing back deltas that never left the process.
    #[must_use]
    pub fn with_unsent(self, unsent: Vec<(Key, i64)>) -> Self {
        self.attach(Unsent(unsent))
    }

    /// The same error, naming deltas that were sent and never confirmed.
    #[must_use]
    pub fn with_in_doubt(self, in_doubt: Vec<(Key, i64)>) -> Self {
        self.attach(InDoubt(in_doubt))
    }

    /// After a failed `close` of a write-behind store: the deltas that are certainly not stored
    /// and in no journal. Adding them again doubles nothing.
    pub fn unsent(&self) -> &[(Key, i64)] {
        self.attached().map_or(&[], |Unsent(deltas)| deltas)
    }

    /// After a failed `close` of a write-behind store: the deltas of the one chunk that is either
    /// stored whole or not at all. Calling `close` again, once the database answers, settles it.
    pub fn in_doubt(&self) -> &[(Key, i64)] {
        self.attached().map_or(&[], |InDoubt(deltas)| deltas)
    }
}

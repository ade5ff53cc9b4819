use std::{error::Error as StdError, fmt, sync::Arc};

use crate::{Key, TokenUse, Writer};

/// The result of a call to a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input or the set-up is wrong, or a value would overflow. Nothing changed, and repeating
    /// the call will not help.
    Invalid,
    /// Nothing changed. Retry freely.
    NotApplied,
    /// The write may have been applied, or may still be. Retry only under a token.
    OutcomeUnknown,
    /// The caller's own transaction failed. Roll it back and retry the whole of it.
    TransactionAborted,
    /// A queue or a memory bound is full. Nothing changed; retry later.
    Overloaded,
    /// This store, or this build, cannot do what was asked. Nothing changed.
    Unsupported,
    /// The store has retired this write-behind writer.
    Fenced,
    /// The store is closed. Nothing changed.
    Closed,
}

impl ErrorKind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Invalid,
        Self::NotApplied,
        Self::OutcomeUnknown,
        Self::TransactionAborted,
        Self::Overloaded,
        Self::Unsupported,
        Self::Fenced,
        Self::Closed,
    ];

    /// A name for scripts and metrics, which never changes: `not_applied` and so on.
    pub const fn code(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::NotApplied => "not_applied",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::TransactionAborted => "transaction_aborted",
            Self::Overloaded => "overloaded",
            Self::Unsupported => "unsupported",
            Self::Fenced => "fenced",
            Self::Closed => "closed",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.code().replace('_', " "))
    }
}

/// A failed call. Cheap to clone, because one failure can answer a whole group of callers.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    unsent: Vec<(Key, i64)>,
    in_doubt: Vec<(Key, i64)>,
    first_use: Option<TokenUse>,
    writers: Vec<Writer>,
}

impl Error {
    /// An error of the given kind. The message names the cause and holds no password.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            source: None,
            unsent: Vec::new(),
            in_doubt: Vec::new(),
            first_use: None,
            writers: Vec::new(),
        }))
    }

    /// An [`Invalid`](ErrorKind::Invalid) error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// The error of a call on a closed store.
    pub fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the store is closed")
    }

    /// The same error under another kind.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    /// The same error, with the driver's error as its [`source`](StdError::source).
    #[must_use]
    pub fn with_source(mut self, source: impl StdError + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(source));
        self
    }

    /// The same error, handing back deltas that never left the process.
    #[must_use]
    pub fn with_unsent(mut self, unsent: Vec<(Key, i64)>) -> Self {
        Arc::make_mut(&mut self.0).unsent = unsent;
        self
    }

    /// The same error, naming deltas that were sent and never confirmed.
    #[must_use]
    pub fn with_in_doubt(mut self, in_doubt: Vec<(Key, i64)>) -> Self {
        Arc::make_mut(&mut self.0).in_doubt = in_doubt;
        self
    }

    /// The same error about a reused token, which also tells what became of its first batch.
    #[must_use]
    pub fn with_first_use(mut self, first: TokenUse) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message += &format!("; its first batch was {first}");
        details.first_use = Some(first);
        self
    }

    pub(crate) fn with_writers(mut self, writers: Vec<Writer>) -> Self {
        Arc::make_mut(&mut self.0).writers = writers;
        self
    }

    /// After a token came back with other operations: the outcome of those that first used it.
    pub fn first_use(&self) -> Option<&TokenUse> {
        self.0.first_use.as_ref()
    }

    /// After a failed [barrier](crate::Counters::barrier): the writers that have not flushed.
    pub fn writers(&self) -> &[Writer] {
        &self.0.writers
    }

    /// What to do next.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause in words, without the kind.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// After a failed `close` of a write-behind store: the deltas that are certainly not stored
    /// and in no journal. Adding them again doubles nothing.
    pub fn unsent(&self) -> &[(Key, i64)] {
        &self.0.unsent
    }

    /// After a failed `close` of a write-behind store: the deltas of the one chunk that is either
    /// stored whole or not at all. Calling `close` again, once the database answers, settles it.
    pub fn in_doubt(&self) -> &[(Key, i64)] {
        &self.0.in_doubt
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.kind, self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Error");
        fields.field("kind", &self.0.kind);
        fields.field("message", &self.0.message);
        if !self.0.unsent.is_empty() {
            fields.field("unsent_keys", &self.0.unsent.len());
        }
        fields.finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

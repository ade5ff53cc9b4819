use std::{any::Any, error::Error as StdError, fmt, sync::Arc};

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
    /// This write-behind writer was retired, is unknown since a restore, or shares its id with another
    /// process.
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
    /// What some errors hand to the caller besides, the latest last.
    attachments: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Error {
    /// An error of the given kind. The message names the cause and holds no password.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            source: None,
            attachments: Vec::new(),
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

    /// An [`Unsupported`](ErrorKind::Unsupported) error that says "this store cannot `what`".
    pub fn unsupported(what: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("this store cannot {what}"))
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

    /// The error of one step would say that nothing has changed, though earlier steps may have applied.
    pub(crate) fn unfinished(self, work: &str, has_begun: bool) -> Self {
        let start = format!("{work} is unfinished, and safe to repeat: ");
        if !has_begun || self.message().starts_with(&start) {
            return self;
        }
        Self::new(ErrorKind::OutcomeUnknown, start + self.message()).with_source(self)
    }

    pub(crate) fn with_remark(mut self, remark: &str) -> Self {
        Arc::make_mut(&mut self.0).message += &format!("; {remark}");
        self
    }

    pub(crate) fn attach(mut self, attachment: impl Any + Send + Sync) -> Self {
        let attachments = &mut Arc::make_mut(&mut self.0).attachments;
        attachments.push(Arc::new(attachment));
        self
    }

    pub(crate) fn attached<T: Any>(&self) -> Option<&T> {
        let mut latest_first = self.0.attachments.iter().rev();
        latest_first.find_map(|it| it.downcast_ref())
    }

    /// What to do next.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause in words, without the kind.
    pub fn message(&self) -> &str {
        &self.0.message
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
        fields.finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

//! The result of one check of a deployment.

use std::fmt;

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// Nothing needs to be done.
    Fine,
    /// The store works, but is less safe or slower than it could be.
    Warning,
    /// The store does not open, or some calls fail.
    Problem,
}

impl Severity {
    /// A name for scripts, which never changes: `ok`, `warning` or `problem`.
    pub const fn code(self) -> &'static str {
        match self {
            Self::Fine => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

/// What one check of a deployment found. It holds no password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    severity: Severity,
    check: &'static str,
    message: String,
    remedy: Option<String>,
}

impl Finding {
    /// A check that found nothing wrong.
    pub fn fine(check: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Fine, check, message.into(), None)
    }

    /// A [`Warning`](Severity::Warning), and what to do about it.
    pub fn warning(
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self::new(
            Severity::Warning,
            check,
            message.into(),
            Some(remedy.into()),
        )
    }

    /// A [`Problem`](Severity::Problem), and what to do about it.
    pub fn problem(
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self::new(
            Severity::Problem,
            check,
            message.into(),
            Some(remedy.into()),
        )
    }

    fn new(
        severity: Severity,
        check: &'static str,
        message: String,
        remedy: Option<String>,
    ) -> Self {
        Self {
            severity,
            check,
            message,
            remedy,
        }
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// A short name for what was checked, such as `version` or `durability`.
    pub fn check(&self) -> &'static str {
        self.check
    }

    /// What was found.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it, unless it is fine.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

/// The message, and then the remedy.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.remedy.iter().try_for_each(|it| write!(f, "; {it}"))
    }
}

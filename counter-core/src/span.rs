//! Several periods of one name, and what a store answers about them.

use async_trait::async_trait;

use crate::{Error, Period, Result, Selection, limits::RANGE_PERIODS, sorted::sorted};

/// The counters of one name in some periods, optionally only ids with a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    ids: Selection,
    periods: Vec<Period>,
}

impl Span {
    /// The counters of this name in these periods. A period that is given twice counts once.
    pub fn new(name: impl Into<String>, periods: &[Period]) -> Self {
        Self {
            ids: Selection::new(name),
            periods: sorted(periods.iter().cloned()),
        }
    }

    /// Only ids that start with these bytes.
    #[must_use]
    pub fn with_prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            ids: self.ids.with_prefix(prefix),
            ..self
        }
    }

    /// The name, the periods in the order of their bytes, and the id prefix (empty for all).
    pub fn parts(&self) -> (&str, &[Period], &str) {
        let (name, _, prefix) = self.ids.parts();
        (name, &self.periods, prefix)
    }

    /// Checks the [limits](crate::limits).
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid), naming the part at fault.
    pub fn validate(&self) -> Result<()> {
        match self.periods.len() {
            ..=RANGE_PERIODS => self.ids.validate(),
            count => Err(Error::invalid(format!(
                "{count} periods were given; the limit is {RANGE_PERIODS}"
            ))),
        }
    }
}

/// The sum of one id's counters in a [`Span`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Total {
    id: String,
    value: i64,
}

impl Total {
    /// For a backend's answer.
    ///
    /// # Errors
    /// If the sum does not fit in an `i64`.
    pub fn new(id: String, sum: i128) -> Result<Self> {
        match sum.try_into() {
            Ok(value) => Ok(Self { id, value }),
            Err(_) => Err(Error::invalid(format!(
                "the sum for the id {id:?} would overflow a 64-bit integer"
            ))),
        }
    }

    /// The id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The sum.
    pub fn value(&self) -> i64 {
        self.value
    }
}

/// Sees each total in turn. Its error ends the call.
pub type VisitTotals<'a> = &'a mut (dyn FnMut(Total) -> Result<()> + Send);

/// Answers questions about several periods. A sum or a count is of the committed values of one moment.
#[async_trait]
pub trait Ranges: Send + Sync {
    /// The names that have counters, in order.
    async fn names(&self) -> Result<Vec<String>>;

    /// Visits the ids that have counters in the span: all of them by id, or the `top` so many by value.
    async fn totals(&self, span: &Span, top: Option<usize>, visit: VisitTotals<'_>) -> Result<()>;

    /// How many different members this id's counters have in the span.
    async fn distinct(&self, span: &Span, id: &str) -> Result<u64>;
}

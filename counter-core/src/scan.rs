use crate::{
    Error, Key, Period, Result,
    limits::{ID_BYTES, NAME_BYTES, check_rows, check_text},
};

/// The counters of one name and one period (or none), optionally only ids with a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    name: String,
    period: Option<Period>,
    prefix: Option<String>,
}

impl Selection {
    /// The counters of this name that have no period.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            period: None,
            prefix: None,
        }
    }

    /// Those of this period instead.
    #[must_use]
    pub fn in_period(mut self, period: &Period) -> Self {
        self.period = Some(period.clone());
        self
    }

    /// Only ids that start with these bytes. No character is a wildcard.
    #[must_use]
    pub fn with_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = Some(prefix.into());
        self
    }

    /// The period, if it has one.
    pub fn period(&self) -> Option<&Period> {
        self.period.as_ref()
    }

    /// Name, period (empty for none) and id prefix (empty for all).
    pub fn parts(&self) -> (&str, &str, &str) {
        let period = self.period.as_ref().map_or("", Period::as_str);
        (
            &self.name,
            period,
            self.prefix.as_deref().unwrap_or_default(),
        )
    }

    /// Checks the [limits](crate::limits).
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid), naming the part at fault.
    pub fn validate(&self) -> Result<()> {
        if let Some(prefix) = self.prefix.as_ref().filter(|it| !it.is_empty()) {
            check_text("id prefix", prefix, ID_BYTES)?;
        }
        check_text("name", &self.name, NAME_BYTES)
    }

    /// As [`validate`](Self::validate), for a call that changes the selected counters.
    ///
    /// # Errors
    /// Also if it was given an empty prefix, which is most often a value that went missing.
    pub fn validate_for_change(&self) -> Result<()> {
        if self.prefix.as_deref() == Some("") {
            return Err(Error::invalid(
                "the id prefix is empty, which would select every id; give no prefix if that is meant",
            ));
        }
        self.validate()
    }

    /// Whether the key is one of those selected.
    pub fn contains(&self, key: &Key) -> bool {
        let (name, period, prefix) = self.parts();
        let (key_name, key_period, id) = key.parts();
        (name, period) == (key_name, key_period) && id.starts_with(prefix)
    }
}

/// The order of a [`Scan`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// By id, as bytes.
    Id {
        /// Only ids above this one; empty to start at the first.
        after: String,
    },
    /// Highest value first, and ties by id.
    ValueDescending {
        /// Only rows that come after one with this value and id.
        after: Option<(i64, String)>,
    },
}

/// A valid request for the first rows of a selection. It sees committed values, leaves out absent
/// counters and is no snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scan {
    selection: Selection,
    order: Order,
    limit: usize,
}

impl Scan {
    /// A request for at most `limit` rows.
    ///
    /// # Errors
    /// If the name, the prefix, the starting id or `limit` breaks the [limits](crate::limits).
    pub fn new(selection: &Selection, order: Order, limit: usize) -> Result<Self> {
        selection.validate()?;
        if let Order::Id { after }
        | Order::ValueDescending {
            after: Some((_, after)),
        } = &order
            && !after.is_empty()
        {
            check_text("id", after, ID_BYTES)?;
        }
        check_rows(limit)?;
        Ok(Self {
            selection: selection.clone(),
            order,
            limit,
        })
    }

    /// Which counters.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// In what order.
    pub fn order(&self) -> &Order {
        &self.order
    }

    /// How many at most.
    pub fn limit(&self) -> usize {
        self.limit
    }
}

/// One row of a scan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    key: Key,
    value: i64,
    held: i64,
    charged: i64,
}

impl Entry {
    /// A counter and its value.
    pub fn new(key: Key, value: i64) -> Self {
        Self {
            key,
            value,
            held: 0,
            charged: 0,
        }
    }

    /// The same entry, with these [held](Self::held) and [charged](Self::charged) units.
    #[must_use]
    pub fn with_units(self, held: i64, charged: i64) -> Self {
        Self {
            held,
            charged,
            ..self
        }
    }

    /// Units that reservations and write-behind writers have set aside.
    pub fn held(&self) -> i64 {
        self.held
    }

    /// The part of the value that is not known to have been spent: expired reservations that asked
    /// to be charged, and the holds of retired writers. `set` and `remove` make it 0.
    pub fn charged(&self) -> i64 {
        self.charged
    }

    /// The counter.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The counter's id.
    pub fn id(&self) -> &str {
        self.key.id()
    }

    /// Its value.
    pub fn value(&self) -> i64 {
        self.value
    }
}

/// One step of a purge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Purged {
    /// How many counters it removed.
    pub counters: u64,
    /// The id after which the next step starts. `None` if there is no next step.
    pub last_id: Option<String>,
}

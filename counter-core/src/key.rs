use std::fmt::{self, Display, Write};

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, SmolStrBuilder};

use crate::{
    Error, Result,
    limits::{ID_BYTES, NAME_BYTES, PERIOD_BYTES, check_text},
};

/// The label of a stretch of time: a [`Calendar`](crate::Calendar)'s, or the application's own.
///
/// A period is only a part of a key. Nothing happens when it ends. Through serde it is its label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Period(pub(crate) SmolStr);

impl Period {
    /// A period with the application's own label, such as `"billing-2026-12-15"`.
    ///
    /// # Errors
    /// If the label is empty, too [long](crate::limits) or contains NUL.
    pub fn new(label: &str) -> Result<Self> {
        check_text("period", label, PERIOD_BYTES)?;
        Ok(Self(label.into()))
    }

    /// The label.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.0.into()
    }
}

impl TryFrom<String> for Period {
    type Error = Error;

    fn try_from(label: String) -> Result<Self> {
        Self::new(&label)
    }
}

impl Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One counter: what is counted (the name), when (an optional period) and of what (the id).
///
/// Keys compare as bytes, by name, then period, then id. Cloning one never allocates.
///
/// Through serde a key is `{"name":"views","period":"2026-12-25","id":"42"}`. A period that is null
/// or left out is none.
///
/// ```
/// use counter_core::{Key, Period};
///
/// let views = Key::new("views", 42)?;
/// assert_eq!(views, Key::new("views", "42")?);
/// let today = views.in_period(&Period::new("2026-12-25")?);
/// assert_eq!(today.period(), Some("2026-12-25"));
/// # Ok::<(), counter_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "Parts", try_from = "Parts")]
pub struct Key(SmolStr);

#[derive(Serialize, Deserialize)]
#[serde(rename = "Key", deny_unknown_fields)]
struct Parts {
    name: String,
    period: Option<Period>,
    id: String,
}

impl From<Key> for Parts {
    fn from(key: Key) -> Self {
        Self {
            name: key.name().to_owned(),
            period: key.period().map(|label| Period(label.into())),
            id: key.id().to_owned(),
        }
    }
}

impl TryFrom<Parts> for Key {
    type Error = Error;

    fn try_from(Parts { name, period, id }: Parts) -> Result<Self> {
        Self::from_parts(&name, period.as_ref().map_or("", Period::as_str), &id)
    }
}

impl Key {
    /// A key with no period. The id is whatever it displays as, so `42` is `"42"`.
    ///
    /// # Errors
    /// If a part is empty, too [long](crate::limits) or contains NUL.
    pub fn new(name: &str, id: impl Display) -> Result<Self> {
        check_text("name", name, NAME_BYTES)?;
        let mut text = SmolStrBuilder::new();
        text.push_str(name);
        text.push_str("\0\0");
        write!(text, "{id}").map_err(|_| Error::invalid("the id cannot be displayed"))?;
        let text = text.finish();
        check_text("id", &text[name.len() + 2..], ID_BYTES)?;
        Ok(Self(text))
    }

    /// The key with these [`parts`](Self::parts); an empty period is none.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn from_parts(name: &str, period: &str, id: &str) -> Result<Self> {
        check_parts(name, period, id)?;
        Ok(Self::join(name, period, id))
    }

    /// The key with this [`encoded`](Self::encoded) form.
    ///
    /// # Errors
    /// If no key has that form.
    pub fn decode(encoded: &str) -> Result<Self> {
        let (name, period, id) = split(encoded);
        check_parts(name, period, id)?;
        Ok(Self(encoded.into()))
    }

    fn join(name: &str, period: &str, id: &str) -> Self {
        let mut text = SmolStrBuilder::new();
        for part in [name, "\0", period, "\0", id] {
            text.push_str(part);
        }
        Self(text.finish())
    }

    /// The same name and id in another period.
    #[must_use]
    pub fn in_period(&self, period: &Period) -> Self {
        let (name, _, id) = self.parts();
        Self::join(name, period.as_str(), id)
    }

    /// What is counted.
    pub fn name(&self) -> &str {
        self.parts().0
    }

    /// The period's label.
    pub fn period(&self) -> Option<&str> {
        Some(self.parts().1).filter(|label| !label.is_empty())
    }

    /// What it is counted of.
    pub fn id(&self) -> &str {
        self.parts().2
    }

    /// Name, period (empty for none) and id.
    pub fn parts(&self) -> (&str, &str, &str) {
        split(&self.0)
    }

    /// Name, NUL, period, NUL, id. Journals and caches store this form, and it sorts as keys do.
    #[inline]
    pub fn encoded(&self) -> &str {
        &self.0
    }
}

fn split(encoded: &str) -> (&str, &str, &str) {
    // The first two parts are short, so a plain loop beats `split_once`'s set-up.
    fn cut(text: &str) -> (&str, &str) {
        match text.bytes().position(|byte| byte == 0) {
            Some(at) => (&text[..at], &text[at + 1..]),
            None => (text, ""),
        }
    }
    let (name, rest) = cut(encoded);
    let (period, id) = cut(rest);
    (name, period, id)
}

fn check_parts(name: &str, period: &str, id: &str) -> Result<()> {
    check_text("name", name, NAME_BYTES)?;
    if !period.is_empty() {
        check_text("period", period, PERIOD_BYTES)?;
    }
    check_text("id", id, ID_BYTES)
}

/// For messages: `views "42"`, or `views "42" in 2026-12-25`.
impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, period, id) = self.parts();
        write!(f, "{} {id:?}", name.escape_debug())?;
        if !period.is_empty() {
            write!(f, " in {}", period.escape_debug())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

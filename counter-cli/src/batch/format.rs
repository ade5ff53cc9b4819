//! A batch as JSON. A field that is misspelt, repeated or null is refused, as it may be a cap.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use counter_core::protocol::duration;
use counter_store::{Action, Batch, Key, Period};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;

use crate::period;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"operations\"")]
struct Document {
    #[serde(default, deserialize_with = "given")]
    token: Option<String>,
    operations: Vec<Operation>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"action\", \"name\" and \"id\"")]
struct Operation {
    name: String,
    #[serde(default, deserialize_with = "given")]
    period: Option<String>,
    id: Text,
    /// It gets all the other fields.
    #[serde(flatten)]
    step: Step,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase", deny_unknown_fields)]
enum Step {
    Add {
        delta: i64,
        #[serde(default, deserialize_with = "given")]
        cap: Option<i64>,
        #[serde(default, deserialize_with = "given")]
        floor: Option<i64>,
    },
    Require {
        #[serde(default, deserialize_with = "given")]
        min: Option<i64>,
        #[serde(default, deserialize_with = "given")]
        max: Option<i64>,
    },
    Join {
        member: Text,
        #[serde(default, deserialize_with = "given")]
        cap: Option<i64>,
    },
    Leave {
        member: Text,
    },
    Set {
        value: i64,
    },
    /// Without the braces it would take any field.
    Remove {},
    Raise {
        at_least: i64,
    },
    Reserve {
        r#as: Text,
        amount: i64,
        cap: i64,
        #[serde(deserialize_with = "duration::required")]
        ttl: Duration,
        #[serde(default)]
        charge_on_expiry: bool,
    },
    Commit {
        r#as: Text,
        #[serde(default, deserialize_with = "given")]
        amount: Option<i64>,
    },
    Cancel {
        r#as: Text,
    },
    Abandon {
        r#as: Text,
    },
    Extend {
        r#as: Text,
        #[serde(deserialize_with = "duration::required")]
        ttl: Duration,
    },
}

/// An id, which may be written as a whole number.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            _ => Err(D::Error::custom(
                "an id or a member must be text, or a whole number of 64 bits",
            )),
        }
    }
}

/// For a field that may be left out. A null is most often a script's variable that went missing.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

pub fn parse(bytes: &[u8]) -> Result<Batch> {
    // Serde would also take an array, as the fields in their order.
    ensure!(
        !bytes.trim_ascii_start().starts_with(b"["),
        "the batch must be an object, as in {{\"operations\": [...]}}"
    );
    let document: Document = serde_json::from_slice(bytes).map_err(|cause| {
        let cause = cause.to_string().replace(char::is_control, " ");
        anyhow!("the batch is not as `counter help apply` describes it: {cause}")
    })?;
    ensure!(
        !document.operations.is_empty(),
        "the batch has no operations"
    );
    let mut batch = document.token.into_iter().fold(Batch::new(), Batch::token);
    for (at, operation) in document.operations.into_iter().enumerate() {
        let (key, action) = operation
            .read()
            .with_context(|| format!("operations[{at}]"))?;
        batch = batch.then(&key, action);
    }
    batch.validate()?;
    Ok(batch)
}

impl Operation {
    fn read(self) -> Result<(Key, Action)> {
        let mut key = Key::new(&self.name, self.id.0)?;
        if let Some(label) = self.period {
            key = key.in_period(&Period::new(&period::from_argument(&label)?)?);
        }
        let alone = self.step.as_batch(&key)?;
        alone.validate()?;
        Ok((key, alone.operations()[0].action().clone()))
    }
}

impl Step {
    fn as_batch(&self, key: &Key) -> Result<Batch> {
        let batch = Batch::new();
        Ok(match *self {
            Self::Add { delta, cap, floor } => batch.then(key, Action::Add { delta, floor, cap }),
            Self::Require { min, max } => {
                ensure!(min.or(max).is_some(), "a require needs a min or a max");
                batch.require(key, min.unwrap_or(i64::MIN)..=max.unwrap_or(i64::MAX))
            }
            Self::Join { ref member, cap } => {
                let member = member.0.clone();
                batch.then(key, Action::Join { member, cap })
            }
            Self::Leave { ref member } => batch.leave(key, &member.0),
            Self::Set { value } => batch.set(key, value),
            Self::Remove {} => batch.remove(key),
            Self::Raise { at_least } => batch.raise(key, at_least),
            Self::Reserve {
                ref r#as,
                amount,
                cap,
                ttl,
                charge_on_expiry,
            } => match charge_on_expiry {
                true => batch.reserve_charging(key, &r#as.0, amount, cap, ttl),
                false => batch.reserve(key, &r#as.0, amount, cap, ttl),
            },
            Self::Commit { ref r#as, amount } => batch.commit(key, &r#as.0, amount),
            Self::Cancel { ref r#as } => batch.cancel(key, &r#as.0),
            Self::Abandon { ref r#as } => batch.abandon(key, &r#as.0),
            Self::Extend { ref r#as, ttl } => batch.extend(key, &r#as.0, ttl),
        })
    }
}

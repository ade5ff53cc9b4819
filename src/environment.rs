//! A [`Config`] from environment variables.

use std::env::{self, VarError};

use crate::{Config, Error, Result};

impl Config {
    /// The stack that these variables describe. An empty one counts as not set.
    ///
    /// | variable | meaning |
    /// |---|---|
    /// | `COUNTER_DB` | the database's URL; required |
    /// | `COUNTER_TABLE_PREFIX` | see [`table_prefix`](Self::table_prefix) |
    /// | `COUNTER_CACHE` | the URL of a Redis cache |
    /// | `COUNTER_WRITE_BEHIND` | `true` or `1` turns write-behind on; `false` or `0` leaves it off |
    /// | `COUNTER_JOURNAL` | a journal's directory, which turns write-behind on too |
    /// | `COUNTER_JOURNAL_MODE` | `written` or `synced` |
    /// | `COUNTER_ESCROW` | `name=max_hold`, with commas between several; turns write-behind on too |
    ///
    /// # Errors
    /// If `COUNTER_DB` is not set or a variable's value is not one of the above.
    pub fn from_env() -> Result<Self> {
        let url = variable("COUNTER_DB")?;
        Self::from_env_or(url.ok_or_else(|| Error::invalid("COUNTER_DB is not set"))?)
    }

    /// As [`from_env`](Self::from_env), with this URL if `COUNTER_DB` is not set.
    ///
    /// # Errors
    /// If a variable's value is wrong.
    pub fn from_env_or(url: impl Into<String>) -> Result<Self> {
        let mut config = Self::new(variable("COUNTER_DB")?.unwrap_or_else(|| url.into()));
        config.table_prefix = variable("COUNTER_TABLE_PREFIX")?;
        config.cache = variable("COUNTER_CACHE")?.map(cache);
        let switches = [("true", true), ("1", true), ("false", false), ("0", false)];
        let journal = variable("COUNTER_JOURNAL")?;
        let synced = choice(
            "COUNTER_JOURNAL_MODE",
            &[("written", false), ("synced", true)],
        )?;
        let wanted = choice("COUNTER_WRITE_BEHIND", &switches)?.unwrap_or(false);
        let escrow = escrow()?;
        if wanted || journal.is_some() || synced.is_some() || !escrow.is_empty() {
            config.write_behind = Some(write_behind(journal, synced, escrow));
        }
        Ok(config)
    }
}

fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::invalid(format!("{name} is not UTF-8"))),
    }
}

fn choice(name: &str, choices: &[(&str, bool)]) -> Result<Option<bool>> {
    let Some(value) = variable(name)? else {
        return Ok(None);
    };
    let chosen = (choices.iter()).find(|(word, _)| word.eq_ignore_ascii_case(&value));
    chosen.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", ");
        Error::invalid(format!("{name} is {value:?}; it must be one of {words}"))
    })
}

type Escrow = Vec<(String, i64)>;

fn escrow() -> Result<Escrow> {
    let parse = |item: &str| {
        let pair = item.rsplit_once('=');
        let pair =
            pair.and_then(|(name, most)| Some((name.trim().into(), most.trim().parse().ok()?)));
        pair.ok_or_else(|| {
            Error::invalid(format!(
                "COUNTER_ESCROW has {item:?}; each item must be like shown=100"
            ))
        })
    };
    let text = variable("COUNTER_ESCROW")?;
    text.iter()
        .flat_map(|text| text.split(','))
        .map(parse)
        .collect()
}

#[cfg(feature = "redis")]
fn cache(url: String) -> crate::CacheConfig {
    crate::CacheConfig::new(url)
}

#[cfg(not(feature = "redis"))]
fn cache(_url: String) -> serde::de::IgnoredAny {
    serde::de::IgnoredAny
}

#[cfg(feature = "memory")]
fn write_behind(
    journal: Option<String>,
    synced: Option<bool>,
    escrow: Escrow,
) -> crate::WriteBehindConfig {
    use crate::JournalMode::{Synced, Written};

    let mut config = crate::WriteBehindConfig::new();
    for (name, most) in escrow {
        config = config.escrow(name, most);
    }
    if let Some(directory) = journal {
        config = config.journal(directory);
    }
    if let Some(synced) = synced {
        config = config.journal_mode(if synced { Synced } else { Written });
    }
    config
}

#[cfg(not(feature = "memory"))]
fn write_behind(
    _journal: Option<String>,
    _synced: Option<bool>,
    _escrow: Escrow,
) -> serde::de::IgnoredAny {
    serde::de::IgnoredAny
}

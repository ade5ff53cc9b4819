//! A [`Config`] from environment variables.

use std::{
    env::{self, VarError},
    path::PathBuf,
};

#[cfg(feature = "memory")]
use crate::JournalMode as Mode;
use crate::{Config, Error, Result, config::Password};

impl Config {
    /// The stack that these variables describe. An empty `COUNTER_DB` or `COUNTER_JOURNAL` is an
    /// error, and any other that is empty counts as not set.
    ///
    /// | variable | meaning |
    /// |---|---|
    /// | `COUNTER_DB` | the database's URL; required |
    /// | `COUNTER_TABLE_PREFIX` | see [`table_prefix`](Self::table_prefix) |
    /// | `COUNTER_TABLE_SCHEMA` | see [`table_schema`](Self::table_schema) |
    /// | `COUNTER_MAX_CONNECTIONS` | see [`max_connections`](Self::max_connections) |
    /// | `COUNTER_PASSWORD_FILE` | a file that holds the database's password, read for each connection |
    /// | `COUNTER_CACHE` | the URL of a Redis cache |
    /// | `COUNTER_WRITE_BEHIND` | `true` or `1` turns write-behind on; `false` or `0` leaves it off |
    /// | `COUNTER_JOURNAL` | the journals' folder, in place of the user's state folder; turns write-behind on too |
    /// | `COUNTER_JOURNAL_MODE` | `synced`, which is the default, `written` or `none` |
    /// | `COUNTER_ESCROW` | `name=max_hold`, with commas between several; turns write-behind on too |
    ///
    /// # Errors
    /// If `COUNTER_DB` is not set, a value is not one of the above, or two contradict each other.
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
        config.table_schema = variable("COUNTER_TABLE_SCHEMA")?;
        config.max_connections = number("COUNTER_MAX_CONNECTIONS")?;
        config.password = variable("COUNTER_PASSWORD_FILE")?
            .map(PathBuf::from)
            .map(Password::from);
        config.cache = variable("COUNTER_CACHE")?.map(cache);
        let switches = [("true", true), ("1", true), ("false", false), ("0", false)];
        let journal = variable("COUNTER_JOURNAL")?;
        let modes = [
            ("none", Mode::None),
            ("written", Mode::Written),
            ("synced", Mode::Synced),
        ];
        let mode = choice("COUNTER_JOURNAL_MODE", &modes)?;
        let (wanted, escrow) = (choice("COUNTER_WRITE_BEHIND", &switches)?, escrow()?);
        let implied = [
            ("COUNTER_JOURNAL", journal.is_some()),
            ("COUNTER_JOURNAL_MODE", mode.is_some()),
            ("COUNTER_ESCROW", !escrow.is_empty()),
        ];
        let implied = implied.into_iter().find(|(_, is_set)| *is_set);
        if let (Some(false), Some((name, _))) = (wanted, implied) {
            return Err(Error::invalid(format!(
                "COUNTER_WRITE_BEHIND turns write-behind off, but {name} needs it; unset one of them"
            )));
        }
        if wanted == Some(true) || implied.is_some() {
            config.write_behind = Some(write_behind(journal, mode, escrow));
        }
        Ok(config)
    }
}

fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        // A template that lacked its value leaves one empty, and the default would count elsewhere.
        Ok(value) if value.is_empty() && matches!(name, "COUNTER_DB" | "COUNTER_JOURNAL") => Err(
            Error::invalid(format!("{name} is empty; give it a value, or unset it")),
        ),
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::invalid(format!("{name} is not UTF-8"))),
    }
}

fn number(name: &str) -> Result<Option<usize>> {
    let wrong = |value| Error::invalid(format!("{name} is {value:?}; it must be a whole number"));
    let parse = |value: String| value.parse().map_err(|_| wrong(value));
    variable(name)?.map(parse).transpose()
}

fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(value) = variable(name)? else {
        return Ok(None);
    };
    let chosen = (choices.iter()).find(|(word, _)| word.eq_ignore_ascii_case(&value));
    chosen.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", ");
        Error::invalid(format!("{name} is {value:?}; it must be one of {words}"))
    })
}

/// A build without write-behind still reads the variable, so that opening can name the feature.
#[cfg(not(feature = "memory"))]
#[derive(Clone, Copy)]
enum Mode {
    None,
    Written,
    Synced,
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
    mode: Option<Mode>,
    escrow: Escrow,
) -> crate::WriteBehindConfig {
    let mut config = crate::WriteBehindConfig::new();
    for (name, most) in escrow {
        config = config.escrow(name, most);
    }
    if let Some(directory) = journal {
        config = config.journal(directory);
    }
    if let Some(mode) = mode {
        config = config.journal_mode(mode);
    }
    config
}

#[cfg(not(feature = "memory"))]
fn write_behind(
    _journal: Option<String>,
    _mode: Option<Mode>,
    _escrow: Escrow,
) -> serde::de::IgnoredAny {
    serde::de::IgnoredAny
}

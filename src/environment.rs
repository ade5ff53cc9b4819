//! A [`Config`] from environment variables.

use std::{env, ffi::OsString, path::PathBuf};

use counter_core::protocol::redact_url;

#[cfg(feature = "memory")]
use crate::JournalMode as Mode;
use crate::{Config, Error, PasswordSource, Result, config::WriteBehindSettings};

/// A template that lacked its value leaves one of these empty, and the default would count elsewhere.
const NEVER_EMPTY: [&str; 4] = [
    "COUNTER_DB",
    "COUNTER_TABLE_PREFIX",
    "COUNTER_TABLE_SCHEMA",
    "COUNTER_JOURNAL",
];
const SWITCHES: [(&str, bool); 8] = [
    ("true", true),
    ("1", true),
    ("yes", true),
    ("on", true),
    ("false", false),
    ("0", false),
    ("no", false),
    ("off", false),
];
const MODES: [(&str, Mode); 3] = [
    ("none", Mode::None),
    ("written", Mode::Written),
    ("synced", Mode::Synced),
];

impl Config {
    /// The stack that these variables describe. It is an error if one that says where counts go is
    /// empty: the database, the table prefix, the schema or the journal. Any other then counts as not set.
    ///
    /// | variable | meaning |
    /// |---|---|
    /// | `COUNTER_DB` | the database's URL; required |
    /// | `COUNTER_TABLE_PREFIX` | see [`table_prefix`](Self::table_prefix) |
    /// | `COUNTER_TABLE_SCHEMA` | see [`table_schema`](Self::table_schema) |
    /// | `COUNTER_MAX_CONNECTIONS` | see [`max_connections`](Self::max_connections) |
    /// | `COUNTER_PASSWORD_FILE` | a file that holds the database's password, read for each connection |
    /// | `COUNTER_RETENTION` | rules of [retention](Self::retention) such as `views=90d`, with commas between several |
    /// | `COUNTER_CACHE` | the URL of a Redis cache |
    /// | `COUNTER_WRITE_BEHIND` | `true`, `1`, `yes` or `on` turns write-behind on; `false`, `0`, `no` or `off` leaves it off |
    /// | `COUNTER_JOURNAL` | the journals' folder, in place of the user's state folder; turns write-behind on too |
    /// | `COUNTER_JOURNAL_MODE` | `synced`, which is the default, `written` or `none` |
    /// | `COUNTER_ESCROW` | `name=max_hold`, with commas between several; turns write-behind on too |
    ///
    /// # Errors
    /// If `COUNTER_DB` is not set, a value is not one of the above, or two contradict each other.
    pub fn from_env() -> Result<Self> {
        let url = Environment::default().text("COUNTER_DB")?;
        Self::from_env_or(url.ok_or_else(|| Error::invalid("COUNTER_DB is not set"))?)
    }

    /// As [`from_env`](Self::from_env), with this URL if `COUNTER_DB` is not set.
    ///
    /// # Errors
    /// If a variable's value is wrong.
    pub fn from_env_or(url: impl Into<String>) -> Result<Self> {
        let (mut config, write_behind) = Environment::default().read(url.into())?;
        config.write_behind = write_behind;
        Ok(config)
    }
}

/// The variables, with the `counter` command's options in place of some. Exempt from the
/// compatibility promise.
#[doc(hidden)]
#[derive(Default)]
pub struct Environment {
    /// A variable, the option that replaces it, and that option's value.
    pub options: Vec<(&'static str, &'static str, OsString)>,
    /// A further option that needs write-behind.
    pub implying_write_behind: Option<&'static str>,
}

impl Environment {
    /// The stack below write-behind, and write-behind if anything asks for it.
    pub fn read(&self, usual_url: String) -> Result<(Config, Option<WriteBehindSettings>)> {
        let mut config = Config::new(self.text("COUNTER_DB")?.unwrap_or(usual_url));
        let settings = &mut config.settings;
        settings.table_prefix = self.text("COUNTER_TABLE_PREFIX")?;
        settings.table_schema = self.text("COUNTER_TABLE_SCHEMA")?;
        settings.max_connections =
            self.parse("COUNTER_MAX_CONNECTIONS", "a whole number", |it| {
                it.parse().ok()
            })?;
        settings.password = self
            .value("COUNTER_PASSWORD_FILE")?
            .map(PasswordSource::file);
        let rules = |text: &str| text.split(',').map(|it| it.parse().ok()).collect();
        let retention = self.parse(
            "COUNTER_RETENTION",
            "like views=90d,views=members:7d",
            rules,
        )?;
        settings.retention = retention.unwrap_or_default();
        config.cache = self.text("COUNTER_CACHE")?.map(cache);

        let (journal, escrow) = (self.journal()?, self.escrow()?);
        let mode = self.choice("COUNTER_JOURNAL_MODE", &MODES)?;
        let implied = [
            ("COUNTER_JOURNAL", journal.is_some()),
            ("COUNTER_JOURNAL_MODE", mode.is_some()),
            ("COUNTER_ESCROW", !escrow.is_empty()),
        ];
        let implied = implied.into_iter().find(|(_, is_set)| *is_set);
        let implied = self
            .implying_write_behind
            .or(implied.map(|(name, _)| self.shown(name)));
        match (self.choice("COUNTER_WRITE_BEHIND", &SWITCHES)?, implied) {
            (Some(false), Some(name)) => Err(Error::invalid(format!(
                "COUNTER_WRITE_BEHIND turns write-behind off, but {name} needs it; remove one of them"
            ))),
            (Some(false) | None, None) => Ok((config, None)),
            _ => Ok((config, Some(write_behind(journal, mode, escrow)))),
        }
    }

    /// The journals' folder.
    pub fn journal(&self) -> Result<Option<PathBuf>> {
        Ok(self.value("COUNTER_JOURNAL")?.map(PathBuf::from))
    }

    /// Names, with their largest holds.
    pub fn escrow(&self) -> Result<Escrow> {
        let item = |item: &str| {
            let (name, most) = item.rsplit_once('=')?;
            Some((name.trim().into(), most.trim().parse().ok()?))
        };
        let list = self.parse("COUNTER_ESCROW", "like shown=100,spend=5000", |it| {
            it.split(',').map(item).collect()
        });
        list.map(Option::unwrap_or_default)
    }

    fn option(&self, name: &str) -> Option<&(&'static str, &'static str, OsString)> {
        self.options.iter().find(|(variable, ..)| *variable == name)
    }

    /// What the user has called it.
    fn shown(&self, name: &'static str) -> &'static str {
        self.option(name).map_or(name, |it| it.1)
    }

    fn value(&self, name: &'static str) -> Result<Option<OsString>> {
        match self
            .option(name)
            .map(|it| it.2.clone())
            .or_else(|| env::var_os(name))
        {
            Some(value) if value.is_empty() && NEVER_EMPTY.contains(&name) => {
                Err(Error::invalid(format!(
                    "{} is empty; give it a value, or unset it",
                    self.shown(name)
                )))
            }
            value => Ok(value.filter(|it| !it.is_empty())),
        }
    }

    fn text(&self, name: &'static str) -> Result<Option<String>> {
        let text = self.value(name)?.map(OsString::into_string).transpose();
        text.map_err(|_| Error::invalid(format!("{} is not UTF-8", self.shown(name))))
    }

    fn parse<T>(
        &self,
        name: &'static str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = |value: &str| {
            // A URL may have gone into the wrong variable.
            let value = if value.contains("://") {
                redact_url(value)
            } else {
                value.to_owned()
            };
            Error::invalid(format!(
                "{} is {value:?}; it must be {wanted}",
                self.shown(name)
            ))
        };
        self.text(name)?
            .map(|it| parse(&it).ok_or_else(|| wrong(&it)))
            .transpose()
    }

    fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", ");
        self.parse(name, &format!("one of {words}"), |value| {
            let chosen = choices
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(value));
            chosen.map(|(_, meaning)| *meaning)
        })
    }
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
    journal: Option<PathBuf>,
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
    _journal: Option<PathBuf>,
    _mode: Option<Mode>,
    _escrow: Escrow,
) -> serde::de::IgnoredAny {
    serde::de::IgnoredAny
}

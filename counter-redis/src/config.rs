use std::{fmt, path::PathBuf, time::Duration};

use counter_core::{
    Error, Result,
    protocol::{duration, redact_url},
};
use serde::Deserialize;

use crate::{protocol::Timing, server::Address};

const DEFAULT_PREFIX: &str = "counters:";
const DEFAULT_TTL: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);
const PREFIX_BYTES: usize = 1024;

/// Where the cache is and how it behaves. Values are checked when the cache is opened.
///
/// ```
/// use std::time::Duration;
/// use counter_redis::CacheConfig;
///
/// let config = CacheConfig::new("redis://localhost").ttl(Duration::from_secs(2));
/// ```
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct CacheConfig {
    url: String,
    #[serde(default)]
    prefix: Option<String>,
    #[serde(default, deserialize_with = "duration::optional")]
    ttl: Option<Duration>,
    #[serde(default, deserialize_with = "duration::optional")]
    timeout: Option<Duration>,
    #[serde(default)]
    password_file: Option<PathBuf>,
}

/// A configuration that has been checked.
pub(crate) struct Settings {
    pub address: Address,
    pub prefix: String,
    pub timing: Timing,
}

impl CacheConfig {
    /// A cache at this URL:
    ///
    /// - `redis://user:password@host:6379/0` or `redis+unix:///path` for one server;
    /// - `redis+sentinel://user:password@host1:26379,host2:26379/service/0` for Sentinel;
    /// - `redis+cluster://user:password@host1:6379,host2:6379` for a Cluster.
    ///
    /// `rediss` in place of `redis` turns TLS on. The query may set `prefix`, `ttl`, `timeout`
    /// and `password_file`, which the methods of the same names override. An option that cannot be
    /// honoured is refused.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            prefix: None,
            ttl: None,
            timeout: None,
            password_file: None,
        }
    }

    /// What every Redis key starts with; `counters:` by default. All processes that share a
    /// database need the same one, or they miss each other's writes for up to a TTL.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = Some(prefix.into());
        self
    }

    /// How long an entry lives, from 1 ms to a day; 5 s by default. It bounds how stale a read can
    /// be after a fault, and is also how long reads bypass the cache after each connect. A
    /// cache that is in use writes one token, kept for an hour, to the database in this time.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// How long to wait for an answer from Redis before carrying on without it, from 1 ms to a
    /// day; 500 ms by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// A file that holds the password, in place of one in the URL. It is read at each connect, so
    /// a password that is rotated needs no restart. A line break at its end is ignored.
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.password_file = Some(path.into());
        self
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let (mut address, options) = Address::parse(&self.url).map_err(|cause| {
            Error::invalid(format!("the cache URL {}: {cause}", redact_url(&self.url)))
        })?;
        if options.store != Default::default() {
            let message = "partitions, replicas and volatile are options of Redis as the store, and not of a cache";
            return Err(Error::invalid(message));
        }
        address.password_file = self.password_file.clone().or(address.password_file);
        let has_password = address.nodes[0].redis_settings().password().is_some();
        if has_password && address.password_file.is_some() {
            let message = "the cache has both a password in its URL and a password_file; keep one";
            return Err(Error::invalid(message));
        }
        let prefix = self.prefix.clone().or(options.prefix);
        let prefix = prefix.unwrap_or_else(|| DEFAULT_PREFIX.to_owned());
        if prefix.len() > PREFIX_BYTES {
            return Err(Error::invalid(format!(
                "the cache's prefix is {} bytes long; the limit is {PREFIX_BYTES}",
                prefix.len()
            )));
        }
        let ttl = self.ttl.or(options.ttl).unwrap_or(DEFAULT_TTL);
        let timeout = self.timeout.or(options.timeout).unwrap_or(DEFAULT_TIMEOUT);
        let timing = Timing::new(in_range("ttl", ttl)?, in_range("timeout", timeout)?);
        Ok(Settings {
            address,
            prefix,
            timing,
        })
    }
}

fn in_range(name: &str, duration: Duration) -> Result<Duration> {
    if (Duration::from_millis(1)..=LONGEST).contains(&duration) {
        return Ok(duration);
    }
    Err(Error::invalid(format!(
        "the cache's {name} is {duration:?}; it must be from 1 ms to a day"
    )))
}

impl fmt::Debug for CacheConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheConfig")
            .field("url", &redact_url(&self.url))
            .field("prefix", &self.prefix)
            .field("ttl", &self.ttl)
            .field("timeout", &self.timeout)
            .field("password_file", &self.password_file)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_overrides_the_url_which_overrides_the_default() {
        let config = CacheConfig::new("redis://host?prefix=app:&ttl=2s");
        let settings = config.ttl(Duration::from_secs(3)).settings().unwrap();
        assert_eq!(settings.prefix, "app:");
        assert_eq!(settings.timing.ttl, Duration::from_secs(3));
        assert_eq!(settings.timing.timeout, DEFAULT_TIMEOUT);
    }

    #[test]
    fn deserialises_durations_from_text_and_refuses_unknown_fields() {
        let parse = serde_json::from_str::<CacheConfig>;
        let config = parse(r#"{"url": "redis://host", "ttl": "250ms"}"#).unwrap();
        let ttl = config.settings().unwrap().timing.ttl;
        assert_eq!(ttl, Duration::from_millis(250));
        let config = parse(r#"{"url": "redis://host", "password_file": "/run/pw"}"#).unwrap();
        let file = config.settings().unwrap().address.password_file;
        assert_eq!(file, Some("/run/pw".into()));
        let error = parse(r#"{"url": "redis://host", "tll": "1s"}"#).unwrap_err();
        assert!(error.to_string().contains("tll"), "{error}");
    }

    #[test]
    fn names_the_value_that_is_out_of_range() {
        let config = || CacheConfig::new("redis://host");
        for (config, named) in [
            (config().ttl(Duration::ZERO), "ttl"),
            (config().ttl(Duration::MAX), "ttl"),
            (config().timeout(Duration::MAX), "timeout"),
            (config().prefix("p".repeat(1025)), "prefix"),
        ] {
            let error = config.settings().err().unwrap();
            assert!(error.message().contains(named), "{error}");
        }
    }

    #[test]
    fn never_shows_a_password() {
        for url in [
            "redis://user:hunter2@host/x",
            "redis://user:hunter2/x@host",
            "redis://user:x?hunter2=1@host",
            "redis://user:x#hunter2@host",
            "redis+cluster://user:x,hunter2:y/@host",
            "redis+sentinel://host?sentinel_password=hunter2",
            "redis+sentinel://host/main?sentinel_password=x&hunter2",
            "user:hunter2@host",
        ] {
            let config = CacheConfig::new(url);
            let shown = format!("{config:?} {}", config.settings().err().expect(url));
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}

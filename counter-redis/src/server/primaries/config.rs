use counter_core::protocol::Settings;
use serde::Deserialize;

/// How to open a [`RedisStore`](crate::RedisStore).
///
/// With serde the fields are `url`, which is required, and the names of the methods below.
/// Durations are text, such as `"250ms"` or `"7d"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct RedisConfig {
    pub(super) settings: Settings,
}

impl RedisConfig {
    /// The defaults, for a URL of the forms that a [cache](crate::CacheConfig::new) takes. Its query may
    /// also have these options:
    ///
    /// | option | meaning |
    /// |---|---|
    /// | `prefix` | What the store's keys start with, as [`table_prefix`](Self::table_prefix) can say too. The default is `counters:`. |
    /// | `partitions` | How many a new store gets: 1 by default, and 64 on a Cluster. |
    /// | `replicas` | How many replicas must have a write before it is acknowledged. The default is all that the primary has. |
    /// | `volatile` | `true` accepts a server that persists nothing. |
    /// | `timeout` | How long a server may be silent before it is given up: by default and at most, half of the [`deadline`](Self::deadline). |
    pub fn new(url: impl Into<String>) -> Self {
        Self::from(Settings {
            url: url.into(),
            ..Settings::default()
        })
    }

    counter_core::setters_of_settings!();
}

#[doc(hidden)]
impl From<Settings> for RedisConfig {
    fn from(settings: Settings) -> Self {
        Self { settings }
    }
}

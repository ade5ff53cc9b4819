use counter_core::protocol::Settings;
use serde::Deserialize;

// Settings of a layer that the build lacks are still read, so that opening can name the feature.
#[cfg(feature = "redis")]
pub(crate) type CacheSettings = crate::CacheConfig;
#[cfg(not(feature = "redis"))]
pub(crate) type CacheSettings = serde::de::IgnoredAny;
#[cfg(feature = "memory")]
pub(crate) type WriteBehindSettings = crate::WriteBehindConfig;
#[cfg(not(feature = "memory"))]
pub(crate) type WriteBehindSettings = serde::de::IgnoredAny;

/// A whole stack: a database, an optional cache in front of it, and optional write-behind on top.
///
/// It comes from code, from [the environment](Self::from_env), or through serde, where the fields
/// are `url` and the names of the methods below, and durations are text such as `"250ms"`. Values
/// are checked when the stack is [opened](Self::open).
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Config {
    #[serde(flatten)]
    pub(crate) settings: Settings,
    pub(crate) cache: Option<CacheSettings>,
    pub(crate) write_behind: Option<WriteBehindSettings>,
}

impl Config {
    /// The store at this URL, alone. See [`connect`](crate::connect) for the URLs.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            settings: Settings {
                url: url.into(),
                ..Settings::default()
            },
            cache: None,
            write_behind: None,
        }
    }

    counter_core::setters_of_settings!();

    /// Puts a Redis cache in front of the database.
    #[cfg(feature = "redis")]
    pub fn cache(mut self, cache: crate::CacheConfig) -> Self {
        self.cache = Some(cache);
        self
    }

    /// Buffers plain adds in memory, above the database and any cache. By default each is first synced
    /// to a [journal](crate::WriteBehindConfig::journal) in the user's state folder.
    #[cfg(feature = "memory")]
    pub fn write_behind(mut self, write_behind: crate::WriteBehindConfig) -> Self {
        self.write_behind = Some(write_behind);
        self
    }
}

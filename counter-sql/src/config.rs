use counter_core::{Result, protocol::Settings};
use serde::Deserialize;

use crate::{server::product_of, setup::names, tables::definition};

/// How to open a [`SqlStore`](crate::SqlStore).
///
/// With serde the fields are `url`, which is required, and the names of the methods below.
/// Durations are text, such as `"250ms"` or `"7d"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct SqlConfig {
    pub(crate) settings: Settings,
}

impl SqlConfig {
    /// The defaults, for a `sqlite://`, `postgres://`, `mysql://` or `mariadb://` URL.
    pub fn new(url: impl Into<String>) -> Self {
        Self::from(Settings {
            url: url.into(),
            ..Settings::default()
        })
    }

    counter_core::setters_of_settings!();

    /// The SQL that creates the tables, for an account that may not do so itself. It connects to
    /// nothing: only the URL's scheme and schema matter.
    ///
    /// # Errors
    /// If the URL or the table prefix is wrong.
    pub fn schema(&self) -> Result<String> {
        let product = product_of(&self.settings.url)?;
        let (dialect, address) = (product.dialect(), product.address(&self.settings)?);
        let first = address
            .postgres
            .search_path
            .iter()
            .flatten()
            .find(|name| *name != "$user");
        Ok(definition(
            dialect,
            &names(&self.settings, dialect, &address, first)?,
            true,
        ))
    }
}

#[doc(hidden)]
impl From<Settings> for SqlConfig {
    fn from(settings: Settings) -> Self {
        Self { settings }
    }
}

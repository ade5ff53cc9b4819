//! Everything that names a type of sqlx 0.9. A later sqlx gets a module beside this one.

#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod driver;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use counter_core::Result;

use crate::sql::{Family, wire::Connector};

pub(crate) fn connector(url: &str) -> Result<Box<dyn Connector>> {
    match Family::of_url(url)? {
        #[cfg(feature = "sqlite")]
        Family::Sqlite => driver::connector::<sqlx::Sqlite>(url),
        #[cfg(feature = "postgres")]
        Family::Postgres => driver::connector::<sqlx::Postgres>(url),
        #[cfg(feature = "mysql")]
        Family::Mysql => driver::connector::<sqlx::MySql>(url),
        #[allow(unreachable_patterns, reason = "reached when a feature is off")]
        family => Err(family.missing_feature()),
    }
}

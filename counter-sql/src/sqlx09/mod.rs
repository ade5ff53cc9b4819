//! Everything that names a connection of sqlx 0.9. A later sqlx gets a module beside this one.

#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub(crate) mod driver;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
#[cfg(all(feature = "mysql", any(feature = "tls-native", feature = "tls-rustls")))]
mod mysql_authority;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
#[cfg(feature = "sqlite")]
mod sqlite_file;
#[cfg(feature = "sqlite")]
mod sqlite_watch;

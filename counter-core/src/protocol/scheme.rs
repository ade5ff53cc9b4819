use super::redact_url;
use crate::{Error, ErrorKind, Result};

/// The kind of database that a URL names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// The volatile store.
    Memory,
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    Mysql,
    /// Redis or Valkey: one server, Sentinel or a Cluster.
    Redis,
}

impl Scheme {
    /// The URL's kind, and its text after the scheme's colon. It knows the schemes that other tools
    /// write, such as `jdbc:postgresql:` and `mysql+pymysql:`.
    ///
    /// # Errors
    /// If the URL names no database that we know.
    pub fn split(url: &str) -> Result<(Self, &str)> {
        let plain = url.strip_prefix("jdbc:").unwrap_or(url);
        let (scheme, rest) = plain.split_once(':').unwrap_or_default();
        let unknown = || {
            Err(Error::invalid(format!(
                "the database URL {} does not start with sqlite://, postgres://, mysql://, mariadb://, redis:// or memory://",
                redact_url(url)
            )))
        };
        let scheme = match scheme.split('+').next().unwrap_or_default() {
            "memory" => Self::Memory,
            "sqlite" | "sqlite3" => Self::Sqlite,
            "postgres" | "postgresql" | "postgis" | "pgsql" => Self::Postgres,
            "mysql" | "mysql2" | "mariadb" | "trilogy" => Self::Mysql,
            "redis" | "rediss" | "valkey" | "valkeys" => Self::Redis,
            "" => {
                let message =
                    "the database is not given as a URL; for a SQLite file, write sqlite://PATH";
                return Err(Error::invalid(message));
            }
            _ => return unknown(),
        };
        Ok((scheme, rest))
    }

    /// The error for a URL of this kind in a build that lacks its Cargo feature.
    pub fn missing_feature(self) -> Error {
        let feature = match self {
            Self::Memory => "memory",
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Redis => "redis",
        };
        missing_feature("this URL", feature)
    }
}

/// The error for something that needs a Cargo feature which is off.
pub fn missing_feature(what: &str, feature: &str) -> Error {
    let message = format!("{what} needs the `{feature}` feature, which this build lacks");
    Error::new(ErrorKind::Unsupported, message)
}

//! What each kind of server needs asked and set up before a store counts on it.
//!
//! Opening, reconnecting and `counter doctor` all judge a server by these findings.

mod facts;
mod mysql;
mod postgres;
mod postgres_schema;
mod product;
mod sqlite;

use counter_core::{Error, Result, protocol::Scheme};

pub(crate) use self::{
    facts::{Server, accept},
    product::{Located, Product, Wanted},
};

/// The one place that chooses by the kind of database.
pub(crate) fn product_of(url: &str) -> Result<&'static dyn Product> {
    match Scheme::split(url)?.0 {
        Scheme::Sqlite => Ok(&sqlite::Sqlite),
        Scheme::Postgres => Ok(&postgres::Postgres),
        Scheme::Mysql => Ok(&mysql::Mysql),
        Scheme::Redis => Err(Error::invalid(
            "this needs a SQL database, and the URL names Redis",
        )),
        Scheme::Memory => Err(Error::invalid(
            "memory:// is no SQL database; write sqlite://, postgres://, mysql:// or mariadb://",
        )),
    }
}

//! What a PostgreSQL or MySQL URL asks for. Every option is honoured or refused.

mod libpq;
pub(crate) mod mysql;
mod parts;
pub(crate) mod postgres;
mod reader;
mod url;
mod values;

use counter_core::{Result, protocol::Scheme};

pub(crate) use self::{
    libpq::split_search_path,
    parts::{Address, Host},
    url::parse,
};

/// Reads a PostgreSQL or MySQL URL without using it, for the fuzzer.
pub fn check_url(url: &str) -> Result<()> {
    let conventions = match Scheme::split(url)?.0 {
        Scheme::Postgres => &postgres::CONVENTIONS,
        _ => &mysql::CONVENTIONS,
    };
    parse(conventions, url).map(drop)
}

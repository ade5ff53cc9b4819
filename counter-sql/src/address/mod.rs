//! What a PostgreSQL or MySQL URL asks for. Every option is honoured or refused.

mod libpq;
pub(crate) mod mysql;
mod parts;
pub(crate) mod postgres;
mod reader;
mod url;
mod values;

pub(crate) use self::{
    libpq::split_search_path,
    parts::{Address, Host},
    url::parse,
};

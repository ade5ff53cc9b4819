//! All that differs between the databases' SQL, as data. Each database has one file.

mod description;
pub(crate) mod mariadb;
pub(crate) mod mysql;
pub(crate) mod postgres;
pub(crate) mod sqlite;

pub(crate) use description::{
    BRIEF_MS, Bounded, Dialect, FloorOfNewRows, IndexRange, Input, Pairs, Program, hex,
};

//! diesel-async on PostgreSQL.

use diesel::{
    QueryResult,
    deserialize::{self, FromSql},
    pg::{Pg, PgValue},
    query_builder::AstPass,
    sql_types::{Array, BigInt, Integer, Text},
};
use diesel_async::AsyncPgConnection;

use super::diesel::{Dialect, wire_for_connections};
use crate::wire::{Cell, Database, Parameter};

wire_for_connections!(AsyncPgConnection, Pg, Database::Postgres);

impl Dialect for Pg {
    fn bind<'b>(parameter: &'b Parameter<'_>, pass: &mut AstPass<'_, 'b, Self>) -> QueryResult<()> {
        match parameter {
            Parameter::One(Cell::Int(it)) => pass.push_bind_param_value_only::<BigInt, _>(it),
            Parameter::One(Cell::Text(it)) => pass.push_bind_param_value_only::<Text, _>(it),
            Parameter::Ints(it) => pass.push_bind_param_value_only::<Array<BigInt>, _>(it),
            Parameter::Texts(it) => pass.push_bind_param_value_only::<Array<Text>, _>(it),
        }
    }

    fn int(value: PgValue<'_>) -> deserialize::Result<i64> {
        match value.as_bytes().len() {
            4 => <i32 as FromSql<Integer, Self>>::from_sql(value).map(i64::from),
            _ => FromSql::<BigInt, Self>::from_sql(value),
        }
    }
}

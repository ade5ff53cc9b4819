//! diesel-async on MySQL and MariaDB.

use diesel::{
    QueryResult,
    deserialize::{self, FromSql},
    mariadb::Mariadb,
    mysql::Mysql,
    mysql_like::MysqlValue,
    query_builder::AstPass,
    result::{DatabaseErrorInformation, DatabaseErrorKind, Error},
    sql_types::{BigInt, Text},
};
use diesel_async::{AsyncMariadbConnection, AsyncMysqlConnection};

use super::diesel::{Dialect, wire_for_connections};
use crate::wire::{Cell, Database, Parameter};

macro_rules! dialect {
    ($connection:ty, $backend:ty) => {
        wire_for_connections!($connection, $backend, Database::Mysql);

        impl Dialect for $backend {
            fn bind<'b>(
                parameter: &'b Parameter<'_>,
                pass: &mut AstPass<'_, 'b, Self>,
            ) -> QueryResult<()> {
                match parameter {
                    Parameter::One(Cell::Int(it)) => {
                        pass.push_bind_param_value_only::<BigInt, _>(it)
                    }
                    Parameter::One(Cell::Text(it)) => {
                        pass.push_bind_param_value_only::<Text, _>(it)
                    }
                    _ => Err(Error::QueryBuilderError("MySQL has no arrays".into())),
                }
            }

            fn int(value: MysqlValue<'_>) -> deserialize::Result<i64> {
                FromSql::<BigInt, Self>::from_sql(value)
            }

            fn number(
                kind: DatabaseErrorKind,
                state: &str,
                details: &dyn DatabaseErrorInformation,
            ) -> i64 {
                number(kind, state, details.message())
            }
        }
    };
}
dialect!(AsyncMysqlConnection, Mysql);
dialect!(AsyncMariadbConnection, Mariadb);

/// Diesel drops the error's number. These are the errors after which a caller's transaction can go
/// on by the locked path; any other ends the call, whatever its number.
fn number(kind: DatabaseErrorKind, state: &str, message: &str) -> i64 {
    const OUT_OF_RANGE: i64 = 1690;
    const NULL_IN_COLUMN: i64 = 1048;
    const BAD_SYNTAX: i64 = 1064;
    match (state, kind) {
        ("22003", _) => OUT_OF_RANGE,
        ("23000", DatabaseErrorKind::NotNullViolation) => NULL_IN_COLUMN,
        ("42000", _) if message.contains("SQL syntax") => BAD_SYNTAX,
        _ => 0,
    }
}

//! Parameters, rows and errors of tokio-postgres, on our connections and the caller's.

use std::{borrow::Cow, error::Error as StdError, pin::pin};

use counter_core::{Error, ErrorKind};
use futures_util::TryStreamExt;
use tokio_postgres::{
    Row, RowStream,
    error::{Severity, SqlState},
    types::{FromSql, ToSql, Type},
};

use crate::wire::{Cell, Code, Column, Fault, Parameter, RawRow, Visit};

pub(crate) fn typed<'a>(parameter: &'a Parameter<'_>) -> (&'a (dyn ToSql + Sync), Type) {
    match parameter {
        Parameter::One(Cell::Int(number)) => (number, Type::INT8),
        Parameter::One(Cell::Text(text)) => (text, Type::TEXT),
        Parameter::Ints(numbers) => (numbers, Type::INT8_ARRAY),
        Parameter::Texts(texts) => (texts, Type::TEXT_ARRAY),
    }
}

pub(crate) async fn stream(
    rows: Result<RowStream, tokio_postgres::Error>,
    visit: Visit<'_>,
) -> Result<(), Fault> {
    let mut rows = pin!(rows.map_err(fault)?);
    loop {
        match rows.try_next().await {
            Ok(Some(row)) => {
                if visit(&Columns(row)).is_break() {
                    return Ok(());
                }
            }
            Ok(None) => return Ok(()),
            // Outside a transaction, the commit follows the statement's last word.
            Err(cause) if rows.rows_affected().is_some() => return Err(fault_in_commit(cause)),
            Err(cause) => return Err(fault(cause)),
        }
    }
}

/// An integer of any width.
struct Integer(i64);

impl FromSql<'_> for Integer {
    fn from_sql(kind: &Type, bytes: &[u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(match *kind {
            Type::INT4 => i32::from_sql(kind, bytes)?.into(),
            _ => i64::from_sql(kind, bytes)?,
        }))
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::INT4 | Type::INT8)
    }
}

struct Columns(Row);

impl RawRow for Columns {
    fn width(&self) -> usize {
        self.0.len()
    }

    fn int(&self, column: usize) -> Column<i64> {
        let number: Option<Integer> = self.0.try_get(column).map_err(|it| describe(&it))?;
        Ok(number.map(|it| it.0))
    }

    fn text(&self, column: usize) -> Column<Cow<'_, str>> {
        let text: Option<&str> = self.0.try_get(column).map_err(|it| describe(&it))?;
        Ok(text.map(Cow::Borrowed))
    }
}

pub(super) fn describe(cause: &tokio_postgres::Error) -> String {
    match (cause.as_db_error(), cause.source()) {
        (Some(reported), _) => reported.message().to_owned(),
        (None, Some(source)) => format!("{cause}: {source}"),
        (None, None) => cause.to_string(),
    }
}

pub(super) fn code(state: &SqlState) -> Code {
    Code {
        state: state.code().to_owned(),
        ..Code::default()
    }
}

/// Only a plain ERROR leaves the session alive and says that the statement was undone.
pub(crate) fn fault(cause: tokio_postgres::Error) -> Fault {
    let reported = cause.as_db_error();
    let reported = reported.filter(|it| it.parsed_severity() == Some(Severity::Error));
    let code = reported.map(|it| code(it.code()));
    let error = Error::new(ErrorKind::NotApplied, describe(&cause)).with_source(cause);
    match code {
        Some(code) => Fault::Reported(code, error),
        None => Fault::Lost(error),
    }
}

pub(super) fn fault_in_commit(cause: tokio_postgres::Error) -> Fault {
    match fault(cause) {
        Fault::Reported(code, error) => Fault::ReportedInCommit(code, error),
        other => other,
    }
}

//! Reads a row of a result into a tuple, which must take every one of its columns.

use std::borrow::Cow;

use counter_core::{
    Error, ErrorKind, Key,
    commit::{Failure, Step},
};

use crate::{
    failures::malformed,
    wire::{Column, RawRow},
};

/// A value that is read from some columns in a row.
pub(crate) trait Columns: Sized + Send {
    fn read(row: &mut Cursor<'_>) -> Step<Self>;
}

pub(crate) struct Cursor<'a> {
    row: &'a dyn RawRow,
    next: usize,
}

pub(crate) fn decode<R: Columns>(row: &dyn RawRow) -> Step<R> {
    let mut cursor = Cursor { row, next: 0 };
    let value = R::read(&mut cursor)?;
    match cursor.next == row.width() {
        true => Ok(value),
        false => Err(malformed("row, with more columns than we asked for")),
    }
}

impl<'a> Cursor<'a> {
    pub(crate) fn take<R: Columns>(&mut self) -> Step<R> {
        R::read(self)
    }

    fn column<T>(&mut self, read: fn(&'a dyn RawRow, usize) -> Column<T>) -> Step<Option<T>> {
        self.next += 1;
        let value = read(self.row, self.next - 1);
        value.map_err(|why| Failure::Rejected(Error::new(ErrorKind::NotApplied, why.to_string())))
    }
}

fn not_null<T>(value: Option<T>) -> Step<T> {
    value.ok_or_else(|| malformed("row, with a NULL where a value belongs"))
}

impl Columns for Option<i64> {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        row.column(RawRow::int)
    }
}

impl Columns for Option<String> {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        Ok(row.column(RawRow::text)?.map(Cow::into_owned))
    }
}

impl Columns for Option<Key> {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let mut text = || row.column(RawRow::text);
        let (Some(name), Some(period), Some(id)) = (text()?, text()?, text()?) else {
            return Ok(None);
        };
        let key = Key::from_parts(&name, &period, &id).map(Some);
        key.map_err(|error| malformed(format!("key ({})", error.message())))
    }
}

macro_rules! required {
    ($($kind:ty),+) => {$(
        impl Columns for $kind {
            fn read(row: &mut Cursor<'_>) -> Step<Self> {
                not_null(row.take()?)
            }
        }
    )+};
}
required!(i64, String, Key);

/// Versions, marks and counts are stored in signed columns.
impl Columns for u64 {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        row.take().map(i64::cast_unsigned)
    }
}

/// The result of a statement that gives no rows.
impl Columns for () {
    fn read(_: &mut Cursor<'_>) -> Step<Self> {
        Ok(())
    }
}

macro_rules! tuples {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: Columns, $($rest: Columns),+> Columns for ($first, $($rest),+) {
            fn read(row: &mut Cursor<'_>) -> Step<Self> {
                Ok(($first::read(row)?, $($rest::read(row)?),+))
            }
        }
        tuples!($($rest)+);
    };
}
tuples!(A B C D E F G);

#[cfg(test)]
mod tests {
    use super::*;

    struct Numbers(Vec<Option<i64>>);

    impl RawRow for Numbers {
        fn width(&self) -> usize {
            self.0.len()
        }

        fn int(&self, column: usize) -> Column<i64> {
            self.0.get(column).copied().ok_or("no such column".into())
        }

        fn text(&self, _: usize) -> Column<Cow<'_, str>> {
            Err("no text".into())
        }
    }

    #[test]
    fn a_row_is_read_whole_or_not_at_all() {
        let row = Numbers(vec![Some(1), None, Some(3)]);
        assert_eq!(
            decode::<(i64, Option<i64>, u64)>(&row).unwrap(),
            (1, None, 3)
        );
        assert!(decode::<(i64, Option<i64>)>(&row).is_err());
        assert!(decode::<(i64, Option<i64>, i64, i64)>(&row).is_err());
        assert!(decode::<(i64, i64, i64)>(&row).is_err());
    }
}

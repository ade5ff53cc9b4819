use counter_core::{Error, Result};

use crate::dialect::Dialect;

/// Leaves room for our longest suffix within PostgreSQL's 63 bytes.
const PREFIX_BYTES: usize = 40;

/// Where a store's tables are.
#[derive(Clone)]
pub(crate) struct Names {
    prefix: String,
    /// Its name, and that as an identifier.
    schema: Option<(String, String)>,
}

impl Names {
    pub(crate) fn new(prefix: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        let starts_well = prefix.starts_with(|c: char| !c.is_ascii_digit());
        if !starts_well || !prefix.chars().all(allowed) || prefix.len() > PREFIX_BYTES {
            return Err(Error::invalid(format!(
                "the table prefix {prefix:?} must be 1 to {PREFIX_BYTES} of a-z, 0-9 and _, and not start with a digit"
            )));
        }
        Ok(Self {
            prefix: prefix.to_owned(),
            schema: None,
        })
    }

    pub(crate) fn in_schema(&self, dialect: &Dialect, schema: &str) -> Result<Self> {
        Ok(Self {
            prefix: self.prefix.clone(),
            schema: Some((schema.to_owned(), (dialect.schema)(schema)?)),
        })
    }

    pub(crate) fn schema(&self) -> Option<&str> {
        self.schema.as_ref().map(|(name, _)| &**name)
    }

    pub(crate) fn quoted_schema(&self) -> Option<&str> {
        self.schema.as_ref().map(|(_, quoted)| &**quoted)
    }

    /// A table's name without its schema.
    pub(crate) fn bare(&self, table: &str) -> String {
        format!("{}{table}", self.prefix)
    }

    /// A table's name as it goes into SQL.
    pub(crate) fn of(&self, table: &str) -> String {
        match self.quoted_schema() {
            Some(schema) => format!("{schema}.{}", self.bare(table)),
            None => self.bare(table),
        }
    }
}

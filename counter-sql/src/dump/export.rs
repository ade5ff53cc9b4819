//! The values alone, for reports.

use counter_core::{Entry, Key, Period, Result, Selection};

use super::snapshot::Snapshot;
use crate::{SqlStore, tables::members::COUNTS};

impl SqlStore {
    /// Visits every counter in key order, as they all were at one moment; only those of `name` and
    /// of `period`, where these are given. Memory stays bounded.
    ///
    /// # Errors
    /// If the database fails, or with the first error of `visit`.
    pub async fn export(
        &self,
        name: Option<&str>,
        period: Option<&Period>,
        mut visit: impl FnMut(Entry) -> Result<()> + Send,
    ) -> Result<()> {
        let sql = format!(
            "SELECT t.name, t.period, t.id, t.value FROM {} t WHERE t.created_ms IS NOT NULL{} \
             ORDER BY t.name, t.period, t.id",
            self.pool().layout().names.of("values"),
            self.narrowed_to(name, period)?
        );
        let entry = |(key, value)| visit(Entry::new(key, value));
        Snapshot::begin(self.pool())
            .await?
            .for_each(&sql, entry)
            .await
    }

    /// One of the counters that [`export`](Self::export) would visit and that has members, which
    /// an export leaves out.
    pub async fn find_members(
        &self,
        name: Option<&str>,
        period: Option<&Period>,
    ) -> Result<Option<Key>> {
        let [members, values] = self.pool().layout().tables(["members", "values"]);
        let sql = format!(
            "SELECT t.name, t.period, t.id FROM {members} m JOIN {values} t ON {COUNTS}{} LIMIT 1",
            self.narrowed_to(name, period)?
        );
        let mut found = None;
        let note = |key: Key| {
            found = Some(key);
            Ok(())
        };
        Snapshot::begin(self.pool())
            .await?
            .for_each(&sql, note)
            .await?;
        Ok(found)
    }

    fn narrowed_to(&self, name: Option<&str>, period: Option<&Period>) -> Result<String> {
        name.iter()
            .try_for_each(|name| Selection::new(*name).validate())?;
        let dialect = self.pool().layout().dialect;
        let parts = [("name", name), ("period", period.map(Period::as_str))];
        let equal = |(column, text): (_, Option<_>)| {
            Some(format!(" AND t.{column} = {}", dialect.literal(text?)))
        };
        Ok(parts.into_iter().filter_map(equal).collect())
    }
}

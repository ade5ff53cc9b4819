//! The values alone, for reports.

use counter_core::{Entry, Key, Period, Result, Selection};

use super::Snapshot;
use crate::{
    SqlStore,
    protocol::Failure,
    sql::wire::{Record, Shape},
};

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
            self.pool().statements().tables.values,
            self.narrowed_to(name, period)?
        );
        let entry = |record: Record| {
            let key: Key = record.key().map_err(Failure::into_error)?;
            visit(Entry::new(key, record.ints[0]))
        };
        let mut snapshot = Snapshot::begin(self.pool()).await?;
        snapshot
            .for_each(&sql, Shape { texts: 3, ints: 1 }, entry)
            .await
    }

    /// One of the counters that [`export`](Self::export) would visit and that has members, which
    /// an export leaves out.
    pub async fn find_members(
        &self,
        name: Option<&str>,
        period: Option<&Period>,
    ) -> Result<Option<Key>> {
        let tables = &self.pool().statements().tables;
        let sql = format!(
            "SELECT t.name, t.period, t.id FROM {} m JOIN {} t ON t.name = m.name AND t.period = m.period \
             AND t.id = m.id AND t.generation = m.generation{} LIMIT 1",
            tables.members,
            tables.values,
            self.narrowed_to(name, period)?
        );
        let mut found = None;
        let note = |record: Record| {
            found = Some(record.key().map_err(Failure::into_error)?);
            Ok(())
        };
        let mut snapshot = Snapshot::begin(self.pool()).await?;
        snapshot
            .for_each(&sql, Shape { texts: 3, ints: 0 }, note)
            .await?;
        Ok(found)
    }

    fn narrowed_to(&self, name: Option<&str>, period: Option<&Period>) -> Result<String> {
        name.iter()
            .try_for_each(|name| Selection::new(*name).validate())?;
        let family = self.pool().statements().dialect.family();
        let parts = [("name", name), ("period", period.map(Period::as_str))];
        let equal = |(column, text): (_, Option<_>)| {
            Some(format!(" AND t.{column} = {}", family.literal(text?)))
        };
        Ok(parts.into_iter().filter_map(equal).collect())
    }
}

//! The counters that may have left rows for maintenance to clear.

use counter_core::{Key, commit::Step};

use super::layout::{Layout, Table, key_columns};
use crate::{
    link::Link,
    statement::{KEY, KEY_INPUTS, Statement, key_with},
};

pub(super) const TABLE: Table = Table {
    suffix: "sweep",
    int_column: "queued_ms",
    definition: |dialect, names| {
        let (key, int) = (key_columns(dialect), dialect.definitions.int);
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    {key},
    queued_ms {int} NOT NULL,
    PRIMARY KEY (name, period, id)
){};\n",
            names.of("sweep"),
            dialect.definitions.options
        )
    },
};

pub(super) struct Sweep(Statement);

impl Sweep {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, sweep) = (layout.dialect, layout.names.of("sweep"));
        Self(Statement::for_any(dialect, &KEY_INPUTS, |given| {
            let rows = format!("SELECT {}, {} {}", given.list(3), dialect.now, given.from());
            dialect.upsert(
                &sweep,
                &KEY,
                "queued_ms",
                &rows,
                &format!("queued_ms = {sweep}.queued_ms"),
            )
        }))
    }

    pub(super) async fn store(&self, link: &mut dyn Link, keys: &[Key]) -> Step<()> {
        let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [])));
        self.0.run(link, &cells).await.map(drop)
    }
}

//! The write-behind writers.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{
    Key, Origin, Retirement, Writer,
    commit::Step,
    rules::{NextChunk, WriterChange, WriterRow},
    settle::WriterId,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::layout::{Layout, Table};
use crate::{
    columns::{Columns, Cursor},
    dialect::Input::{Int, LongText},
    failures::{astray, malformed},
    link::Link,
    statement::{Given, Statement},
    wire::Cell,
};

pub(super) const TABLE: Table = Table {
    suffix: "writers",
    int_column: "mark",
    definition: |dialect, names| {
        let types = &dialect.definitions;
        let (serial, int, long_text) = (types.serial, types.int, types.long_text);
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    id {serial},
    mark {int} NOT NULL,
    dropped {long_text} NOT NULL,
    retired {int} NOT NULL,
    seen_ms {int} NOT NULL,
    origin {long_text},
    flushes_asked {int},
    flushes_done {int},
    tag {int},
    declined {int}
){};\n",
            names.of("writers"),
            types.options_with_serial
        )
    },
};

/// What each value of the `retired` column stands for.
const RETIREMENTS: [Option<Retirement>; 3] =
    [None, Some(Retirement::Charge), Some(Retirement::Release)];
const ROW: &str = "mark, dropped, retired, origin, COALESCE(flushes_asked, 0), \
    COALESCE(flushes_done, 0), tag, COALESCE(declined, 0)";

impl Columns for WriterRow {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let (mark, dropped, retired): (_, String, u64) = row.take()?;
        let (origin, flushes_asked, flushes_done, tag): (_, _, _, Option<i64>) = row.take()?;
        let dropped: Result<_, _> = dropped.split_whitespace().map(str::parse).collect();
        Ok(Self {
            mark,
            dropped: dropped.map_err(|_| malformed("writer"))?,
            retired: *RETIREMENTS
                .get(retired as usize)
                .ok_or_else(|| malformed("writer"))?,
            origin,
            flushes_asked,
            flushes_done,
            tag: tag.and_then(|it| it.try_into().ok()),
            declined: row.take()?,
        })
    }
}

/// The JSON in the column `origin`.
#[derive(Serialize, Deserialize)]
struct StoredOrigin {
    host: String,
    process: u32,
    journal: Option<String>,
    heartbeat_ms: u64,
}

impl Columns for Option<Origin> {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let text: Option<String> = row.take()?;
        let stored = text.and_then(|text| serde_json::from_str::<StoredOrigin>(&text).ok());
        let heartbeat = |it: &StoredOrigin| Duration::from_millis(it.heartbeat_ms);
        Ok(stored.map(|it| {
            Origin::new(
                it.host.clone(),
                it.process,
                it.journal.clone(),
                heartbeat(&it),
            )
        }))
    }
}

fn encode(origin: &Origin) -> Step<String> {
    let stored = StoredOrigin {
        host: origin.host().to_owned(),
        process: origin.process(),
        journal: origin.journal().map(str::to_owned),
        heartbeat_ms: origin.heartbeat().as_millis() as u64,
    };
    serde_json::to_string(&stored).map_err(malformed)
}

/// A writer's id, its silence, its flushes done and its origin, and then one of its holds.
type Live = (
    Option<i64>,
    Option<i64>,
    u64,
    Option<Origin>,
    Option<Key>,
    Option<i64>,
);

pub(crate) struct Writers {
    insert: Statement,
    lock: Statement<WriterRow>,
    write: Statement,
    live: Statement<Live>,
}

impl Writers {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, now) = (layout.dialect, layout.dialect.now);
        let [meta, writers, holds] = layout.tables(["meta", "writers", "holds"]);
        // The first release has the database count ids up, and may be running beside this one.
        let insert = |given: &Given| {
            let ([id], inserts) = (given.cells(), &dialect.inserts);
            let (own_id, empty, if_absent) = (
                inserts.own_id,
                dialect.empty_text,
                (inserts.if_absent)("mark"),
            );
            format!(
                "INSERT INTO {writers} (id, mark, dropped, retired, seen_ms) {own_id} \
                 VALUES ({id}, 0, {empty}, 0, {now}) {if_absent}"
            )
        };
        let lock = |given: &Given| {
            let ([id], lock) = (given.cells(), dialect.locks.for_update);
            format!("SELECT {ROW} FROM {writers} WHERE id = {id} {lock}")
        };
        // A resend is confirmed only by a commit that syncs, and InnoDB syncs only for a change.
        let write = |given: &Given| {
            let [
                id,
                mark,
                retired,
                asked,
                done,
                tag,
                is_seen,
                declined,
                dropped,
                origin,
            ] = given.cells();
            format!(
                "UPDATE {writers} SET mark = {mark}, dropped = {dropped}, retired = {retired}, origin = {origin}, \
                 flushes_asked = {asked}, flushes_done = {done}, tag = NULLIF({tag}, -1), declined = {declined}, \
                 seen_ms = CASE WHEN {is_seen} = 0 THEN seen_ms WHEN seen_ms = {now} THEN seen_ms + 1 ELSE {now} END \
                 WHERE id = {id}"
            )
        };
        // One statement, so that a barrier with nobody to wait for costs one read. The meta row is
        // there to show that the guard holds.
        let live = |_: &Given| {
            let done_and_origin = match layout.is_migrated {
                true => "COALESCE(w.flushes_done, 0), w.origin",
                false => "m.format * 0, NULLIF(w.dropped, w.dropped)",
            };
            format!(
                "SELECT w.id, {now} - w.seen_ms, {done_and_origin}, \
                 h.name, h.period, h.id, h.units FROM {meta} m LEFT JOIN {writers} w ON w.retired = 0 \
                 LEFT JOIN {holds} h ON h.writer = w.id WHERE m.id = 1{}",
                layout.and_guard()
            )
        };
        Self {
            insert: Statement::for_one(dialect, &[Int], insert),
            lock: Statement::for_one(dialect, &[Int], lock),
            write: Statement::for_one(dialect, &[&[Int; 8][..], &[LongText; 2]].concat(), write),
            live: Statement::for_one(dialect, &[], live),
        }
    }

    pub(super) async fn insert(
        &self,
        link: &mut dyn Link,
        wanted: Option<WriterId>,
    ) -> Step<WriterId> {
        // A counter would go back with a restored backup, and give an id out again.
        let writer =
            wanted.unwrap_or_else(|| WriterId::from_random(Uuid::new_v4().as_u64_pair().1));
        self.insert
            .run_once(link, &[cell_of(writer)])
            .await
            .map(|_| writer)
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        writer: WriterId,
    ) -> Step<Option<(WriterId, WriterRow)>> {
        let row = self.lock.run_once(link, &[cell_of(writer)]).await?.pop();
        Ok(row.map(|row| (writer, row)))
    }

    pub(super) async fn store(
        &self,
        link: &mut dyn Link,
        change: Option<&WriterChange>,
    ) -> Step<()> {
        let Some(WriterChange { id, row, is_seen }) = change else {
            return Ok(());
        };
        let dropped = Vec::from_iter(row.dropped.iter().map(usize::to_string)).join(" ");
        let retired = RETIREMENTS.iter().position(|how| *how == row.retired);
        let origin = row
            .origin
            .as_ref()
            .map(encode)
            .transpose()?
            .unwrap_or_default();
        let cells = [
            cell_of(*id),
            Cell::Int(row.mark.cast_signed()),
            Cell::Int(retired.ok_or_else(|| malformed("writer"))? as i64),
            Cell::Int(row.flushes_asked.cast_signed()),
            Cell::Int(row.flushes_done.cast_signed()),
            Cell::Int(row.tag.map_or(-1, i64::from)),
            Cell::Int((*is_seen).into()),
            Cell::Int(row.declined.cast_signed()),
            Cell::Text(&dropped),
            Cell::Text(&origin),
        ];
        self.write.run_once(link, &cells).await.map(drop)
    }

    /// Those that are not retired, by id.
    pub(crate) async fn list(&self, link: &mut dyn Link) -> Step<Vec<Writer>> {
        let rows = self.live.run_once(link, &[]).await?;
        if rows.is_empty() {
            link.give_up();
            return Err(astray());
        }
        let mut live = BTreeMap::new();
        for (id, silent_ms, flushes_done, origin, key, units) in rows {
            let Some((id, silent_ms)) = id.zip(silent_ms) else {
                continue;
            };
            let first = (silent_ms, flushes_done, origin, BTreeMap::new());
            live.entry(id).or_insert(first).3.extend(key.zip(units));
        }
        let describe = |(id, (silent_ms, flushes_done, origin, holds)): (i64, (i64, _, _, _))| {
            let silence = Duration::from_millis(silent_ms.try_into().unwrap_or(0));
            Writer::new(
                WriterId::new(id.cast_unsigned()),
                silence,
                Vec::from_iter(holds),
            )
            .with_origin(origin)
            .with_flushes_done(flushes_done)
        };
        Ok(live.into_iter().map(describe).collect())
    }
}

/// The first step of a [`NextChunk`], which changes no row unless its conditions hold.
pub(crate) fn advance(layout: &Layout, [id, number, tag]: [&str; 3]) -> String {
    let (writers, now, empty) = (
        layout.names.of("writers"),
        layout.dialect.now,
        layout.dialect.empty_text,
    );
    format!(
        "UPDATE {writers} SET mark = {number}, dropped = {empty}, tag = NULLIF({tag}, -1), seen_ms = {now} \
         WHERE id = {id} AND retired = 0 AND mark = {number} - 1 AND COALESCE(declined, 0) <> {number} \
         AND COALESCE(flushes_asked, 0) <= COALESCE(flushes_done, 0)"
    )
}

/// The cells of that step.
pub(crate) fn advance_cells(writer: WriterId, chunk: &NextChunk) -> [Cell<'static>; 3] {
    let tag = chunk.tag.map_or(-1, i64::from);
    [
        cell_of(writer),
        Cell::Int(chunk.number.cast_signed()),
        Cell::Int(tag),
    ]
}

fn cell_of(writer: WriterId) -> Cell<'static> {
    Cell::Int(writer.get().cast_signed())
}

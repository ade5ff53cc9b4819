//! The rows of write-behind writers, and of their holds.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{Key, Origin, Retirement, Writer, settle::WriterId};
use uuid::Uuid;

use super::{
    Family, Pool,
    builder::{Builder, FROM_ROWS},
    dialect::matches,
    guard,
    schema::Tables,
    session::Link,
    statement::{
        Input::{self, Int, LongText},
        KEY_INPUTS, Statement, key_with,
    },
    wire::{Cell, Record, Wire, malformed},
};
use crate::protocol::{Session, Step, Wait, WriterRow};

const HOLD_KEY: &str = "name, period, id, writer";
/// What each value of the `retired` column stands for.
const RETIREMENTS: [Option<Retirement>; 3] =
    [None, Some(Retirement::Charge), Some(Retirement::Release)];

pub(super) struct WriterStatements {
    insert: Statement,
    lock: Statement,
    write: Statement,
    ask: Statement,
    live: Statement,
    holds_of_writer: Statement,
    holds_on_keys: Statement,
    write_holds: Statement,
    delete_holds: Statement,
}

fn id(writer: WriterId) -> i64 {
    writer.get().cast_signed()
}

impl WriterStatements {
    pub(super) fn new(builder: &Builder) -> Self {
        let (
            dialect,
            Tables {
                meta,
                writers,
                holds,
                ..
            },
        ) = (builder.dialect, builder.tables);
        let now = dialect.now();
        let statement = |inputs: &[Input], text: &str| Statement::new(dialect, inputs, text);
        let keyed = |more: &[Input], text: &str| statement(&[&KEY_INPUTS, more].concat(), text);
        // The first release has the database count ids up, and may be running beside this one.
        let (overriding, if_absent) = match dialect.family() {
            Family::Sqlite => ("", "ON CONFLICT DO NOTHING"),
            Family::Postgres => ("OVERRIDING SYSTEM VALUE", "ON CONFLICT DO NOTHING"),
            Family::Mysql => ("", "ON DUPLICATE KEY UPDATE mark = mark"),
        };
        let insert = format!(
            "INSERT INTO {writers} (id, mark, dropped, retired, seen_ms) {overriding} \
             VALUES (<0>, 0, {}, 0, {now}) {if_absent}",
            dialect.family().empty_text()
        );
        let origin = format!("COALESCE(origin, {})", dialect.family().empty_text());
        let lock = format!(
            "SELECT dropped, {origin}, mark, retired, COALESCE(flushes_asked, 0), COALESCE(flushes_done, 0), \
             COALESCE(tag, -1) FROM {writers} WHERE id = <0> {}",
            dialect.locking("FOR UPDATE")
        );
        // A resend is confirmed only by a commit that syncs, and InnoDB syncs only for a change.
        let write = format!(
            "UPDATE {writers} SET mark = <1>, dropped = <2>, retired = <3>, origin = <4>, flushes_done = <5>, \
             tag = NULLIF(<6>, -1), seen_ms = CASE WHEN seen_ms = {now} THEN seen_ms + 1 ELSE {now} END WHERE id = <0>"
        );
        let ask = format!("UPDATE {writers} SET flushes_asked = <1> WHERE id = <0>");
        // One statement, so that a barrier with nobody to wait for costs one read. The meta row is
        // there to show that the guard holds.
        let hold = ["name", "period", "id"]
            .map(|it| format!("COALESCE(h.{it}, {})", dialect.family().empty_text()));
        let live = format!(
            "SELECT {}, {origin}, COALESCE(h.units, 0), COALESCE(w.id, -1), COALESCE({now} - w.seen_ms, 0), \
             COALESCE(w.flushes_done, 0) FROM {meta} m LEFT JOIN {writers} w ON w.retired = 0 \
             LEFT JOIN {holds} h ON h.writer = w.id WHERE m.id = 1{}",
            hold.join(", "),
            builder.and_guard()
        );
        let select = "SELECT t.name, t.period, t.id, t.units, t.writer FROM";
        let on_keys = dialect.looked_up_in(holds, &matches(HOLD_KEY));
        let rows = format!("SELECT <0>, <1>, <2>, <3>, <4> {FROM_ROWS}");
        let upsert = dialect.upsert(holds, HOLD_KEY, "units", &rows, "units = new.units");
        Self {
            insert: statement(&[Int], &insert),
            lock: statement(&[Int], &lock).returning(2, 5),
            write: statement(&[Int, Int, LongText, Int, LongText, Int, Int], &write),
            ask: statement(&[Int, Int], &ask),
            live: statement(&[], &live).returning(4, 4),
            holds_of_writer: statement(&[Int], &format!("{select} {holds} t WHERE t.writer = <0>"))
                .returning(3, 2),
            holds_on_keys: keyed(&[Int], &format!("{select} {on_keys}")).returning(3, 2),
            write_holds: keyed(&[Int, Int], &upsert),
            delete_holds: keyed(&[Int], &dialect.delete(holds, HOLD_KEY)),
        }
    }

    pub(super) async fn insert(
        &self,
        wire: &mut dyn Wire,
        wanted: Option<WriterId>,
    ) -> Step<WriterId> {
        // A counter would go back with a restored backup, and give an id out again.
        let writer =
            wanted.unwrap_or_else(|| WriterId::from_random(Uuid::new_v4().as_u64_pair().1));
        self.insert.run_once(wire, &[Cell::Int(id(writer))]).await?;
        Ok(writer)
    }

    pub(super) async fn lock(
        &self,
        wire: &mut dyn Wire,
        writer: WriterId,
    ) -> Step<Option<WriterRow>> {
        let records = self.lock.run_once(wire, &[Cell::Int(id(writer))]).await?;
        let decode = |record: &Record| {
            let dropped = record.texts[0].split_whitespace().map(str::parse);
            Some(WriterRow {
                mark: record.ints[0].cast_unsigned(),
                dropped: dropped.collect::<Result<_, _>>().ok()?,
                retired: *RETIREMENTS.get(usize::try_from(record.ints[1]).ok()?)?,
                origin: decode_origin(&record.texts[1]),
                flushes_asked: record.ints[2].cast_unsigned(),
                flushes_done: record.ints[3].cast_unsigned(),
                tag: record.ints[4].try_into().ok(),
            })
        };
        let decode = |record| decode(record).ok_or_else(|| malformed("writer"));
        records.first().map(decode).transpose()
    }

    pub(super) async fn write(
        &self,
        wire: &mut dyn Wire,
        writer: WriterId,
        row: &WriterRow,
    ) -> Step<()> {
        let dropped = Vec::from_iter(row.dropped.iter().map(usize::to_string)).join(" ");
        let retired = (0..).zip(RETIREMENTS).find(|(_, how)| *how == row.retired);
        let origin = row.origin.as_ref().map(encode_origin).unwrap_or_default();
        let cells = [
            Cell::Int(id(writer)),
            Cell::Int(row.mark.cast_signed()),
            Cell::Text(&dropped),
            Cell::Int(retired.ok_or_else(|| malformed("writer"))?.0),
            Cell::Text(&origin),
            Cell::Int(row.flushes_done.cast_signed()),
            Cell::Int(row.tag.map_or(-1, i64::from)),
        ];
        self.write.run_once(wire, &cells).await.map(drop)
    }

    pub(super) async fn holds(
        &self,
        wire: &mut dyn Wire,
        writer: WriterId,
        keys: Option<&[Key]>,
    ) -> Step<Vec<(Key, i64)>> {
        let records = match keys {
            Some(keys) => {
                let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [id(writer)])));
                self.holds_on_keys.run(wire, &cells).await?
            }
            None => {
                (self
                    .holds_of_writer
                    .run_once(wire, &[Cell::Int(id(writer))]))
                .await?
            }
        };
        Ok(by_writer(&records)?.into_values().flatten().collect())
    }

    pub(super) async fn write_holds(
        &self,
        wire: &mut dyn Wire,
        writer: WriterId,
        holds: &[(Key, i64)],
    ) -> Step<()> {
        let (mut kept, mut ended) = (Vec::new(), Vec::new());
        for (key, units) in holds {
            match units {
                0 => ended.extend(key_with(key, [id(writer)])),
                _ => kept.extend(key_with(key, [id(writer), *units])),
            }
        }
        self.write_holds.run(wire, &kept).await?;
        self.delete_holds.run(wire, &ended).await.map(drop)
    }
}

fn encode_origin(origin: &Origin) -> String {
    let stored = serde_json::json!({
        "host": origin.host(),
        "process": origin.process(),
        "journal": origin.journal(),
        "heartbeat_ms": origin.heartbeat().as_millis() as u64,
    });
    stored.to_string()
}

fn decode_origin(text: &str) -> Option<Origin> {
    #[derive(serde::Deserialize)]
    struct Stored {
        host: String,
        process: u32,
        journal: Option<String>,
        heartbeat_ms: u64,
    }
    let stored: Stored = serde_json::from_str(text).ok()?;
    let heartbeat = Duration::from_millis(stored.heartbeat_ms);
    Some(Origin::new(
        stored.host,
        stored.process,
        stored.journal,
        heartbeat,
    ))
}

fn by_writer<'a>(
    records: impl IntoIterator<Item = &'a Record>,
) -> Step<BTreeMap<i64, BTreeMap<Key, i64>>> {
    let mut holds: BTreeMap<i64, BTreeMap<Key, i64>> = BTreeMap::new();
    for record in records {
        let [units, writer, ..] = record.ints;
        holds
            .entry(writer)
            .or_default()
            .insert(record.key()?, units);
    }
    Ok(holds)
}

pub(crate) async fn writers(pool: &Pool) -> Step<Vec<Writer>> {
    let mut session = pool.lease().await?;
    let mut records = pool
        .statements()
        .writers
        .live
        .run_once(&mut session.link, &[])
        .await?;
    if records.is_empty() {
        session.link.give_up();
        return Err(guard::failed());
    }
    records.retain(|record| record.ints[1] != -1);
    let described = records.iter().map(|record| (record.ints[1], record));
    let described = BTreeMap::from_iter(described);
    let mut holds = by_writer(records.iter().filter(|record| !record.texts[0].is_empty()))?;
    let describe = |(id, record): (i64, &Record)| {
        let [_, _, silent_ms, flushes_done, ..] = record.ints;
        let silence = Duration::from_millis(silent_ms.try_into().unwrap_or(0));
        let holds = Vec::from_iter(holds.remove(&id).unwrap_or_default());
        Writer::new(WriterId::new(id.cast_unsigned()), silence, holds)
            .with_origin(decode_origin(&record.texts[3]))
            .with_flushes_done(flushes_done.cast_unsigned())
    };
    Ok(described.into_iter().map(describe).collect())
}

/// Unlike a write of the whole row, this leaves the time at which the writer was seen.
pub(crate) async fn ask_to_flush(pool: &Pool, writer: WriterId) -> Step<u64> {
    let mut session = pool.lease().await?;
    session.begin(Wait::Brief).await?;
    let request = session
        .lock_writer(writer)
        .await?
        .unwrap_or_default()
        .flushes_asked
        + 1;
    let cells = [id(writer), request.cast_signed()].map(Cell::Int);
    pool.statements()
        .writers
        .ask
        .run_once(&mut session.link, &cells)
        .await?;
    session.commit().await.map(|()| request)
}

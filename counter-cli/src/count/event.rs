//! What a line counts, as the options say.

use std::{borrow::Cow, time::SystemTime};

use anyhow::{Result, bail, ensure};
use counter_store::{Batch, Calendar, Key, PeriodKind, limits::ID_BYTES};

use super::{
    record::{self, Record},
    splitter::LINE_BYTES,
};
use crate::arguments::{Count, Format};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Event {
    /// One for each kind of period.
    pub keys: Vec<Key>,
    pub effect: Effect,
}

pub enum Effect {
    Add(i64),
    Join(String),
}

/// Turns lines into events.
pub struct Rules {
    count: Count,
    kinds: Vec<Option<PeriodKind>>,
    calendar: Calendar,
}

impl Rules {
    pub fn new(mut count: Count) -> Result<Self> {
        // A bad name or period is no fault of the first line.
        count
            .named
            .key(count.fields.fixed_id.as_deref().unwrap_or("id"))?;
        if count.fields.id.is_empty() && count.fields.fixed_id.is_none() {
            let usual = match count.fields.format {
                Format::Lines => "line".into(),
                Format::Common | Format::Combined => "path".into(),
                Format::Json => bail!("name the field with the id by --id, or give --fixed-id"),
            };
            count.fields.id.push(usual);
        }
        if matches!(count.fields.format, Format::Common | Format::Combined) {
            count.fields.time.get_or_insert_with(|| "time".into());
        }
        let fields = count.fields.id.iter().chain(&count.fields.member);
        for field in fields.chain(&count.fields.time).chain(&count.fields.amount) {
            record::check_field(count.fields.format, field)?;
        }
        let (kinds, calendar) = (count.per.kinds(), count.per.zone.calendar()?);
        ensure!(
            count.cap.is_none() || kinds.len() <= 1,
            "--cap is for one counter a line, so --per can have only one kind"
        );
        Ok(Self {
            count,
            kinds,
            calendar,
        })
    }

    /// The longest line, with its end.
    pub fn line_bytes(&self) -> usize {
        match self.count.fields.format {
            // With room for a byte order mark.
            Format::Lines => ID_BYTES + 5,
            _ => LINE_BYTES,
        }
    }

    /// `None` for an empty line.
    pub fn event(&self, line: &[u8]) -> Result<Option<Event>> {
        let line = self.text_of(line)?;
        if line.trim().is_empty() {
            return Ok(None);
        }
        let (count, record) = (&self.count, Record::parse(&line, self.count.fields.format)?);
        let joined = |fields: &[String]| -> Result<String> {
            let texts = fields.iter().map(|field| record.text(field));
            let text = texts.collect::<Result<Vec<_>>>()?.join(" ");
            let is_garbled =
                matches!(line, Cow::Owned(_)) && text.contains(char::REPLACEMENT_CHARACTER);
            ensure!(!is_garbled, "it is not UTF-8 text");
            Ok(text)
        };
        let key = match &count.fields.fixed_id {
            Some(id) => count.named.key(id)?,
            None => count.named.key(&joined(&count.fields.id)?)?,
        };
        let effect = match (&count.fields.amount, &count.fields.member[..]) {
            (Some(field), _) => Effect::Add(record.amount(field)?),
            (None, []) => Effect::Add(1),
            (None, fields) => {
                let member = joined(fields)?;
                Batch::new().join(&key, &*member).validate()?;
                Effect::Join(member)
            }
        };
        let keys = self.in_periods(key, &record)?;
        Ok(Some(Event { keys, effect }))
    }

    fn in_periods(&self, key: Key, record: &Record) -> Result<Vec<Key>> {
        if self.kinds.iter().all(Option::is_none) {
            return Ok(vec![key]);
        }
        let at = match &self.count.fields.time {
            Some(field) => record.time(field)?,
            None => SystemTime::now(),
        };
        let in_kind = |kind: &Option<PeriodKind>| -> Result<Key> {
            Ok(match kind {
                Some(kind) => key.in_period(&self.calendar.period(*kind, at)?),
                None => key.clone(),
            })
        };
        self.kinds.iter().map(in_kind).collect()
    }

    /// Bytes that are not UTF-8 are replaced, as they do no harm in a field that is not used.
    fn text_of<'a>(&self, line: &'a [u8]) -> Result<Cow<'a, str>> {
        let too_long = line.len() > self.line_bytes();
        // On any line, since `cat` joins files that each start with one.
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        ensure!(
            !line.contains(&b'\r'),
            "it has a carriage return inside; lines must end in LF or CRLF"
        );
        let limit = match self.count.fields.format {
            Format::Lines => ID_BYTES,
            _ => LINE_BYTES,
        };
        ensure!(!too_long, "it is longer than {limit} bytes");
        Ok(String::from_utf8_lossy(line))
    }
}

//! What an operator sees of a write-behind process.

use std::{fmt, time::Duration};

use crate::{Key, settle::WriterId};

/// A writer that has missed this many heartbeats is taken for dead.
const MISSED_HEARTBEATS: u32 = 3;

/// Where a writer runs, in its own words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    host: String,
    process: u32,
    journal: Option<String>,
    heartbeat: Duration,
}

impl Origin {
    /// The origin of a writer that reports to its store at least once in each `heartbeat`.
    pub fn new(host: String, process: u32, journal: Option<String>, heartbeat: Duration) -> Self {
        Self {
            host,
            process,
            journal,
            heartbeat,
        }
    }

    /// The machine's name.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The id of the process on that machine.
    pub fn process(&self) -> u32 {
        self.process
    }

    /// The folder of its journal on that machine, if it keeps one.
    pub fn journal(&self) -> Option<&str> {
        self.journal.as_deref()
    }

    /// How often it reports to the store, even when it has nothing to flush.
    pub fn heartbeat(&self) -> Duration {
        self.heartbeat
    }
}

/// Whether a writer's process is still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Liveness {
    /// Its heartbeats arrive, whether it is busy or idle.
    Alive,
    /// Its heartbeats have stopped: it has died, is paused, or cannot reach the database.
    Dead,
    /// It has never said how often it reports, so its silence shows nothing.
    Unknown,
}

/// A write-behind writer that has neither closed nor been retired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Writer {
    id: WriterId,
    silence: Duration,
    holds: Vec<(Key, i64)>,
    origin: Option<Origin>,
    flushes_done: u64,
}

impl Writer {
    /// A line of a store's list of writers.
    pub fn new(id: WriterId, silence: Duration, holds: Vec<(Key, i64)>) -> Self {
        Self {
            id,
            silence,
            holds,
            origin: None,
            flushes_done: 0,
        }
    }

    /// The same line, with the last origin that the writer has sent.
    #[must_use]
    pub fn with_origin(self, origin: Option<Origin>) -> Self {
        Self { origin, ..self }
    }

    /// The same line, with [`flushes_done`](Self::flushes_done).
    #[must_use]
    pub fn with_flushes_done(self, flushes_done: u64) -> Self {
        Self {
            flushes_done,
            ..self
        }
    }

    /// The number of the latest [request to flush](crate::Writers::ask_to_flush) that it has met.
    pub fn flushes_done(&self) -> u64 {
        self.flushes_done
    }

    /// Which one.
    pub fn id(&self) -> WriterId {
        self.id
    }

    /// How long ago the store last heard from it.
    pub fn silence(&self) -> Duration {
        self.silence
    }

    /// The units that it holds, by key.
    pub fn holds(&self) -> &[(Key, i64)] {
        &self.holds
    }

    /// Where it runs, if it has said.
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    /// Tells an idle writer from a dead one.
    pub fn liveness(&self) -> Liveness {
        match &self.origin {
            None => Liveness::Unknown,
            Some(origin) if self.silence / MISSED_HEARTBEATS > origin.heartbeat => Liveness::Dead,
            Some(_) => Liveness::Alive,
        }
    }
}

/// For messages: `writer 7 (process 4711 on web-1)`.
impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "writer {}", self.id)?;
        let Some(Origin {
            host,
            process,
            journal,
            ..
        }) = &self.origin
        else {
            return Ok(());
        };
        let journal = journal
            .as_ref()
            .map(|it| format!(", with the journal {it}"));
        write!(
            f,
            " (process {process} on {host}{})",
            journal.unwrap_or_default()
        )
    }
}

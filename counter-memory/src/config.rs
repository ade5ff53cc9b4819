use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use counter_core::{Error, Key, Result, protocol::duration};
use serde::Deserialize;

/// A chunk holds up to twice this and one batch, which must stay within the store's limit.
const MOST_CHUNK_KEYS: usize = 40_000;
const PENDING_KEYS: usize = 10_000_000;
const PENDING_BYTES: usize = 1 << 30;
/// Enough for a short key in a journal.
const BYTES_A_KEY: usize = 200;
const LONGEST: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// How far an add gets into the journal before it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JournalMode {
    /// There is no journal: a crash loses the adds since the last flush.
    None,
    /// Handed to the operating system: it survives the death of the process.
    Written,
    /// Synced to the disk: it survives a power loss too.
    #[default]
    Synced,
}

/// The settings of a [`WriteBehind`](crate::WriteBehind) store. They are checked when it opens.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct WriteBehindConfig {
    #[serde(deserialize_with = "duration::required")]
    pub(crate) flush_interval: Duration,
    pub(crate) flush_keys: usize,
    pub(crate) chunk_keys: usize,
    #[serde(deserialize_with = "duration::required")]
    pub(crate) chunk_pause: Duration,
    pub(crate) max_pending_keys: usize,
    max_pending_bytes: Option<usize>,
    #[serde(deserialize_with = "duration::required")]
    pub(crate) heartbeat_interval: Duration,
    #[serde(deserialize_with = "duration::required")]
    pub(crate) refresh_interval: Duration,
    #[serde(deserialize_with = "duration::required")]
    pub(crate) stale_reads: Duration,
    pub(crate) cached_keys: u64,
    #[serde(deserialize_with = "duration::required")]
    pub(crate) deadline: Duration,
    pub(crate) journal: Option<PathBuf>,
    pub(crate) journal_mode: Option<JournalMode>,
    pub(crate) journal_rewrite_bytes: u64,
    pub(crate) escrow: BTreeMap<String, i64>,
    /// Applies the journals that would be withheld.
    #[serde(skip)]
    pub(crate) has_operators_word: bool,
}

impl Default for WriteBehindConfig {
    fn default() -> Self {
        Self {
            flush_interval: Duration::from_secs(1),
            flush_keys: 250_000,
            chunk_keys: 10_000,
            chunk_pause: Duration::from_millis(10),
            max_pending_keys: PENDING_KEYS,
            max_pending_bytes: None,
            heartbeat_interval: Duration::from_secs(2),
            refresh_interval: Duration::from_secs(1),
            stale_reads: Duration::ZERO,
            cached_keys: 100_000,
            deadline: Duration::from_secs(10),
            journal: None,
            journal_mode: None,
            journal_rewrite_bytes: 32 << 20,
            escrow: BTreeMap::new(),
            has_operators_word: false,
        }
    }
}

impl WriteBehindConfig {
    /// The defaults, with a synced journal in the user's state folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long a delta waits before a flush starts. The default is 1 s.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.flush_interval = interval;
        self
    }

    /// How many pending keys start a flush before its time. The default is 250,000; half of
    /// either memory bound does so too.
    pub fn flush_keys(mut self, keys: usize) -> Self {
        self.flush_keys = keys;
        self
    }

    /// How many keys go to the backing store in one transaction, at most 40,000. The default is
    /// 10,000. Keys that share a batch stay together, which can double it. A Redis store gets at most
    /// 1,000 for each of its partitions.
    pub fn chunk_keys(mut self, keys: usize) -> Self {
        self.chunk_keys = keys;
        self
    }

    /// The rest that the backing store gets between chunks, unless a caller is waiting or memory
    /// is half full. The default is 10 ms.
    pub fn chunk_pause(mut self, pause: Duration) -> Self {
        self.chunk_pause = pause;
        self
    }

    /// With this many keys pending, adds to other keys wait. A long key counts once more for each
    /// 128 bytes. The default is 10 million.
    pub fn max_pending_keys(mut self, keys: usize) -> Self {
        self.max_pending_keys = keys;
        self
    }

    /// The memory bound: once pending keys can take this many bytes, with their share of a flush
    /// and of a rewrite of the journal, adds to other keys wait. The default is 1 GiB, or 200 bytes
    /// a key if [`max_pending_keys`](Self::max_pending_keys) is above its own default.
    pub fn max_pending_bytes(mut self, bytes: usize) -> Self {
        self.max_pending_bytes = Some(bytes);
        self
    }

    /// How often the writer tells the backing store that it is alive, and learns whether a barrier
    /// is waiting for it. The default is 2 s.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.heartbeat_interval = interval;
        self
    }

    /// How long a value loaded from the backing store is used. The default is 1 s.
    pub fn refresh_interval(mut self, interval: Duration) -> Self {
        self.refresh_interval = interval;
        self
    }

    /// Answers at once from a loaded value up to this old, and refreshes it in the background, so
    /// that reads go on while the backing store is away. The store's guarantee declares the longer
    /// bound. By default a value is not used past the refresh interval, and such a read fails.
    pub fn stale_reads(mut self, oldest: Duration) -> Self {
        self.stale_reads = oldest;
        self
    }

    /// How many loaded values are kept. The default is 100,000.
    pub fn cached_keys(mut self, keys: u64) -> Self {
        self.cached_keys = keys;
        self
    }

    /// How long a call waits for the backing store, the journal or room in memory. `flush` and
    /// `close` give up after this long without progress. The default is 10 s.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Keeps the journal in this folder, which is created if absent. Any number of processes can
    /// share it, and they recover the journals of those that have died.
    ///
    /// The default is `counter-store/` and the store's id, in the user's state folder:
    /// `$XDG_STATE_HOME` or `~/.local/state`, and on Windows the local application data. In front of
    /// a volatile store the default is no journal.
    pub fn journal(mut self, directory: impl Into<PathBuf>) -> Self {
        self.journal = Some(directory.into());
        self
    }

    /// What the journal survives. The default is [`Synced`](JournalMode::Synced).
    pub fn journal_mode(mut self, mode: JournalMode) -> Self {
        self.journal_mode = Some(mode);
        self
    }

    /// The size at which the journal is rewritten with only what is pending, unless that would
    /// save less than half. The default is 32 MiB.
    pub fn journal_rewrite_bytes(mut self, bytes: u64) -> Self {
        self.journal_rewrite_bytes = bytes;
        self
    }

    /// Serves capped adds on this name from memory, out of units that the process sets aside in
    /// the backing store. It holds at most `max_hold` units of each counter, which is all that its
    /// death can cost. Call it once for each name; through serde it is a map.
    pub fn escrow(mut self, name: impl Into<String>, max_hold: i64) -> Self {
        self.escrow.insert(name.into(), max_hold);
        self
    }

    pub(crate) fn byte_bound(&self) -> usize {
        self.max_pending_bytes
            .unwrap_or(match self.max_pending_keys {
                ..=PENDING_KEYS => PENDING_BYTES,
                keys => keys.saturating_mul(BYTES_A_KEY),
            })
    }

    /// One interval until a delta's flush starts, one for that flush, and a reading's life. The
    /// reading of a held counter is renewed by this process's own flush.
    pub(crate) fn staleness(&self) -> Duration {
        let life = match self.escrow.is_empty() {
            true => self.refresh_interval,
            false => self.refresh_interval.max(self.flush_interval),
        };
        2 * self.flush_interval + life.max(self.stale_reads)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let millisecond = Duration::from_millis(1);
        for (name, value, least) in [
            ("flush_interval", self.flush_interval, millisecond),
            ("heartbeat_interval", self.heartbeat_interval, millisecond),
            ("deadline", self.deadline, millisecond),
            ("chunk_pause", self.chunk_pause, Duration::ZERO),
            ("stale_reads", self.stale_reads, Duration::ZERO),
            ("refresh_interval", self.refresh_interval, Duration::ZERO),
        ] {
            if !(least..=LONGEST).contains(&value) {
                let message = format!("{name} is {value:?}; it must be from {least:?} to a year");
                return Err(Error::invalid(message));
            }
        }
        for (name, value) in [
            ("flush_keys", self.flush_keys),
            ("chunk_keys", self.chunk_keys),
            ("max_pending_keys", self.max_pending_keys),
            ("max_pending_bytes", self.byte_bound()),
        ] {
            if value == 0 {
                return Err(Error::invalid(format!("{name} must be at least 1")));
            }
        }
        for (name, most) in &self.escrow {
            Key::new(name, 0)
                .map_err(|why| Error::invalid(format!("escrow: {}", why.message())))?;
            if *most < 1 {
                let message =
                    format!("the largest hold on {name} is {most}; it must be at least 1");
                return Err(Error::invalid(message));
            }
        }
        if self.chunk_keys > MOST_CHUNK_KEYS {
            let keys = self.chunk_keys;
            let message = format!("chunk_keys is {keys}; the limit is {MOST_CHUNK_KEYS}");
            return Err(Error::invalid(message));
        }
        if self.journal_mode == Some(JournalMode::None) && self.journal.is_some() {
            return Err(Error::invalid(
                "journal_mode is none, but a journal directory is set; remove one of them",
            ));
        }
        if self
            .journal
            .as_ref()
            .is_some_and(|path| path.as_os_str().is_empty())
        {
            return Err(Error::invalid("the journal directory's path is empty"));
        }
        Ok(())
    }
}

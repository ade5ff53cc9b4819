//! What a journal holds, read without its database and without its lock.

use std::{path::Path, sync::Arc};

use counter_core::{Error, Key, Result, StoreId, protocol::TokioClock, settle::WriterId};

use super::{Record, disk, failure, format::Contents, recovery::unreadable, replay::replay};
use crate::{
    JournalMode, WriteBehindConfig,
    clean::MokaCache,
    ledger::{Ledger, Load},
    waiting::AnyClock,
};

/// What a journal's folder held at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JournalContents {
    owner: Option<(StoreId, WriterId, JournalMode)>,
    is_in_use: bool,
    bytes: u64,
    torn_bytes: u64,
    unsent: Vec<(Key, i64)>,
    in_doubt: Vec<(Key, i64)>,
}

impl JournalContents {
    /// Reads the journal in this folder, which another process may have open. It changes nothing,
    /// needs neither the database nor a runtime, and blocks while it reads.
    ///
    /// A folder whose journal was closed cleanly reads as empty, with no store, writer or mode.
    ///
    /// # Errors
    /// If the folder is absent or has never held a journal, or the journal cannot be read.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let place = folder.as_ref().display().to_string();
        let found = disk::look_into(folder.as_ref());
        let (lock, file) = found.map_err(|cause| failure(&place, "read", cause))?;
        let is_in_use = lock == Some(true);
        let Some(file) = file else {
            let message = format!("{place} is not a journal's folder; check the path");
            let empty = lock.map(|_| Self {
                is_in_use,
                ..Self::default()
            });
            return empty.ok_or_else(|| Error::invalid(message));
        };
        let contents = Contents::parse(&file).map_err(|why| unreadable(&place, &why))?;
        let header = contents.header;
        let (config, clean) = (WriteBehindConfig::new(), Arc::new(MokaCache::new(0)));
        let load = Load::new(&config, true, AnyClock::new(TokioClock::default()));
        let ledger = Ledger::new(&config, load, clean, 0, header.writer, header.confirmed);
        let noted = contents
            .records()
            .map_while(Result::ok)
            .filter_map(|record| match record {
                (_, Record::Confirmed(number)) => Some(number),
                _ => None,
            });
        let mark = noted.fold(header.confirmed, u64::max);
        replay(&contents, &ledger, mark).map_err(|why| unreadable(&place, &why))?;
        let (in_doubt, unsent) = ledger.unconfirmed();
        Ok(Self {
            owner: Some((header.store, header.writer, header.mode)),
            is_in_use,
            bytes: file.len() as u64,
            torn_bytes: contents.torn_bytes as u64,
            unsent,
            in_doubt,
        })
    }

    /// The store that the journal belongs to.
    pub fn store_id(&self) -> Option<StoreId> {
        self.owner.map(|(store, ..)| store)
    }

    /// The writer that it flushes as.
    pub fn writer(&self) -> Option<WriterId> {
        self.owner.map(|(_, writer, _)| writer)
    }

    /// The mode that it was written in.
    pub fn mode(&self) -> Option<JournalMode> {
        self.owner.map(|(.., mode)| mode)
    }

    /// Whether a store has it open.
    pub fn is_in_use(&self) -> bool {
        self.is_in_use
    }

    /// The size of its file.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The bytes at its end that hold no whole write: a crash cut it short, or it is in progress.
    pub fn torn_bytes(&self) -> u64 {
        self.torn_bytes
    }

    /// The deltas that have certainly not reached the database, in key order. A key comes twice
    /// only if its sum would overflow.
    pub fn unsent(&self) -> &[(Key, i64)] {
        &self.unsent
    }

    /// As [`unsent`](Self::unsent), for the deltas that were ready to be sent and that the journal
    /// does not know to be stored. Only the database can tell, so never add them by hand. A
    /// running store notes within a heartbeat what has been confirmed.
    pub fn in_doubt(&self) -> &[(Key, i64)] {
        &self.in_doubt
    }
}

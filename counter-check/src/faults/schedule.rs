//! The faults of one run: as they are planned, as they struck, and as a file keeps them.

use std::{fs, ops::Range, path::Path};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{failure::Failure, fault::Fault, subject::Database, workload::Workload};
use crate::{history::Time, promise::nanoseconds};

const FORMAT: u32 = 1;
/// Far more than a run of the longest duration has.
const LARGEST_FILE: u64 = 16 << 20;

/// One fault to inject.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// From the end of the step before.
    pub after_ms: u16,
    pub fault: Fault,
    /// Whom it strikes, if it strikes one client. The first is 1.
    pub client: u32,
    pub hold_ms: u16,
    /// For its further choices, such as that of a primary.
    pub seed: u32,
}

impl Step {
    pub fn random(kinds: &[Fault], clients: u32, random: &mut Rng) -> Option<Self> {
        // In a mix, a fault often meets the retries that the last one has caused.
        let follows_at_once = kinds.len() > 1 && random.bool();
        Some(Self {
            after_ms: if follows_at_once {
                0
            } else {
                random.u16(100..300)
            },
            fault: *random.choice(kinds)?,
            client: random.u32(1..=clients),
            hold_ms: random.u16(50..550),
            seed: random.u32(..),
        })
    }
}

/// One injection.
#[derive(Clone, Copy, Serialize)]
pub struct Strike {
    pub fault: Fault,
    pub start: Time,
    pub end: Time,
    pub fired: bool,
}

impl Strike {
    pub fn with_aftermath(&self) -> Range<Time> {
        self.start..self.end + nanoseconds(self.fault.aftermath())
    }
}

/// When a store must be back within its bounds, if anything has struck.
pub fn calm_after(strikes: &[Strike]) -> Option<Time> {
    strikes.iter().map(|it| it.with_aftermath().end).max()
}

/// All that it takes to make a run again, except for the timing of real processes.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub format: Format,
    pub subject: String,
    pub database: Database,
    pub workloads: Vec<Workload>,
    pub fault: Fault,
    pub seed: u64,
    pub rate: u32,
    pub steps: Vec<Step>,
}

/// Only the version that this release writes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Format;

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        let unknown = || format!("it has format {version}, and this release reads {FORMAT}");
        (version == FORMAT).then_some(Self).ok_or_else(unknown)
    }
}

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        FORMAT
    }
}

impl Schedule {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let read = || -> Result<Self, Failure> {
            let file = fs::metadata(path)?;
            if !file.is_file() || file.len() > LARGEST_FILE {
                return Err("a schedule is a file of at most 16 MiB".into());
            }
            Ok(serde_json::from_str(
                &encoding_rs::UTF_8.decode(&fs::read(path)?).0,
            )?)
        };
        read().map_err(|error| format!("cannot read {}: {error}", path.display()).into())
    }

    pub fn write(&self, path: &Path) -> Result<(), Failure> {
        let written = fs::write(path, serde_json::to_string_pretty(self)? + "\n");
        written.map_err(|error| format!("cannot write {}: {error}", path.display()).into())
    }
}

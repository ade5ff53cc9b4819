//! What one run is to be: a subject on a database under one kind of fault, or a mix.

use std::{fmt, time::Duration};

use counter_core::Guarantee;

use super::{
    fault::Fault,
    schedule::{Format, Schedule, Step},
    subject::{Database, Subject},
    workload::Workload,
};
use crate::{
    history::{Check, Loss},
    promise::{Circumstances, permitted_loss},
};

#[derive(Clone)]
pub struct Cell {
    pub subject: Subject,
    pub database: Database,
    pub workloads: Vec<Workload>,
    pub fault: Fault,
    pub seed: u64,
    pub rate: u32,
    pub duration: Duration,
    /// Those of a replay. Otherwise the seed gives steps for as long as the duration lasts.
    pub steps: Option<Vec<Step>>,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, database) = (&self.subject.name, self.database.name());
        write!(f, "{subject}.{database}.{}", self.fault.name())
    }
}

impl Cell {
    /// The kinds of fault that its steps may have.
    pub fn kinds(&self) -> Vec<Fault> {
        let usual = self.subject.usual_faults.iter().copied();
        let usual = usual.chain([Fault::KillClient, Fault::PauseClient]);
        let mut kinds = match self.fault {
            Fault::Calm => Vec::new(),
            Fault::Mixed => usual.filter(|it| it.mixes()).collect(),
            fault => vec![fault],
        };
        kinds.retain(|it| self.subject.can_meet(*it, self.database));
        kinds.sort_by_key(|it| *it as u8);
        kinds.dedup();
        kinds
    }

    /// Whether the user has asked for this check, so that a run which cannot judge it fails.
    pub fn is_meant_to_try(&self, check: Check) -> bool {
        let is_for_caps = check == Check::Caps && self.workloads.contains(&Workload::Capped);
        (self.subject.program.as_ref()).is_some_and(|it| check == it.rung() || is_for_caps)
    }

    /// Whether it kills a store that may then lose its latest adds.
    pub fn tries_crash_loss(&self, guarantee: Guarantee) -> bool {
        let events = Circumstances {
            power_was_lost: self.fault == Fault::PowerLoss,
            ..Circumstances::default()
        };
        let may_lose = permitted_loss(guarantee, events) != Loss::Nothing;
        (may_lose || self.is_meant_to_try(Check::CrashLoss))
            && self.kinds().iter().any(|it| it.kills_clients())
    }

    pub fn schedule(&self, steps: Vec<Step>) -> Schedule {
        Schedule {
            format: Format,
            subject: self.subject.name.clone(),
            database: self.database,
            workloads: self.workloads.clone(),
            fault: self.fault,
            seed: self.seed,
            rate: self.rate,
            steps,
        }
    }
}

//! Makes one run, from its first process to its verdicts.

use std::{fs::File, path::Path, thread::sleep, time::Duration};

use counter_core::{Freshness, Guarantee};

use super::{
    analysis::{self, Verdicts},
    cell::Cell,
    child::Child,
    client::Orders,
    clock::SharedClock,
    evidence::Evidence,
    failure::Failure,
    false_clock::FalseClock,
    fault::Fault,
    message::Message,
    nemesis::{Client, Nemesis},
    rig::Rig,
    schedule::{Step, calm_after},
    site::Site,
    stalls::StallMeter,
    times::DEADLINE,
};
use crate::{
    history::{Check, History, Recorder},
    promise,
};

/// The load goes on this long after a write is due to show that was made when all was calm.
const CALM_END: Duration = Duration::from_secs(1);

/// The verdicts, and the steps that were taken. The history is kept in this folder, if there is one.
pub fn run(
    cell: &Cell,
    rig: &mut Rig,
    kept: Option<&Path>,
) -> Result<(Verdicts, Vec<Step>), Failure> {
    let site = Site::prepare(cell, rig)?;
    let (clock, mut random) = (SharedClock::start(), fastrand::Rng::with_seed(cell.seed));
    let client = |process: u32| -> Result<Client, Failure> {
        let access = site.access(cell.database, process)?;
        let offset = site.records().join(format!("clock-{process}"));
        let false_clock = (cell.fault == Fault::JumpClock).then(|| FalseClock::new(offset));
        let child = Child::new(Orders {
            subject: cell.subject.name.clone(),
            program: cell.subject.program.clone(),
            database: cell.database,
            place: access.place.clone(),
            workloads: cell.workloads.clone(),
            process,
            clock,
            false_clock: false_clock.transpose()?,
            seed: random.u64(..),
            rate: cell.rate,
            history: site.records().join(format!("history-{process}")),
            is_auditor: process == 0,
        });
        Ok(Client { child, access })
    };
    let clients = (0..=cell.subject.processes)
        .map(client)
        .collect::<Result<_, _>>()?;
    let own_history = site.records().join("history.jsonl");
    let mut nemesis = Nemesis {
        cell,
        clients,
        recorder: Recorder::new(File::create(&own_history)?)?,
        steps: Vec::new(),
        strikes: Vec::new(),
        site,
        rig,
        clock,
    };
    let auditor = &mut nemesis.clients[0].child;
    auditor.start()?;
    auditor.wait()?;
    let Some(&Message::Opened(declared)) = auditor.heard.first() else {
        return Err("a client declared no guarantee".into());
    };
    let guarantee = Guarantee::from(declared);
    cell.subject.check_declared(guarantee, cell.database)?;
    let lag = match guarantee.freshness() {
        Freshness::Linearizable => Duration::ZERO,
        _ => Duration::from_nanos(promise::staleness(guarantee)),
    };
    // Installing a server or making a folder is no part of what is tested.
    nemesis.site.disk.iter().for_each(|it| it.sync_all());

    let meter = StallMeter::start(clock)?;
    nemesis.start_load()?;
    let load_start = clock.now();
    if cell.tries_crash_loss(guarantee) {
        // Later lives are too short for an add to grow older than a crash may lose.
        let bound = Duration::from_nanos(cell.subject.loss_bound(guarantee));
        match cell.is_meant_to_try(Check::CrashLoss) {
            // Stalls alone must not fail the run as unproven.
            true => meter.wait_out(load_start, bound)?,
            false => sleep(bound),
        }
    }
    nemesis.run(&mut random)?;
    let calm = calm_after(&nemesis.strikes).unwrap_or(load_start);
    let due = Duration::from_nanos(calm) + lag + CALM_END;
    sleep(due.saturating_sub(Duration::from_nanos(clock.now())));
    let load_end = clock.now();

    nemesis.cue_all()?;
    nemesis.retire_silent_writers()?;
    if cell.database.has_replicas() {
        // A write that was given up may still be queued behind a wait for replicas.
        sleep(2 * DEADLINE);
    }
    sleep(lag);
    nemesis.cue_all()?;
    let stalls = meter.finish()?;

    let children = || nemesis.clients.iter().map(|client| &client.child);
    let files = children().flat_map(|child| &child.histories);
    let mut history = History::read_all(files.chain([&own_history]))?;
    if cell.fault == Fault::JumpDatabaseClock {
        history.shorten_reservations();
    }
    if let Some(kept) = kept {
        history.write(File::create(kept.join(format!("{cell}.jsonl")))?)?;
    }
    let evidence = Evidence {
        history: &history,
        guarantee,
        strikes: &nemesis.strikes,
        stalls,
        heard: children().flat_map(|child| &child.heard).collect(),
        load_start,
        load_end,
    };
    Ok((analysis::judge(cell, &evidence)?, nemesis.steps.clone()))
}

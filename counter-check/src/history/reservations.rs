//! What a key's calls tell of each reservation, whatever their order.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{Action, OnExpiry, Reason, ReservationStep, ReservationStep::*};

use super::{
    Judge, Time, Verdict,
    track::{NEVER, Op, Track, Whole},
};

/// The earliest that a reservation may expire. A store's clock may count whole milliseconds.
pub fn deadline(op: &Op, ttl: Duration) -> Time {
    let life = ttl.saturating_sub(Duration::from_millis(1)).as_nanos();
    op.start.saturating_add(life.try_into().unwrap_or(NEVER))
}

/// The calls on one reservation.
#[derive(Default)]
pub struct Dossier<'t> {
    /// Those that applied, or may have.
    pub steps: Vec<(&'t Whole<'t>, ReservationStep)>,
    /// The first to be told that it was already committed.
    pub repeat: Option<&'t Op>,
}

pub fn dossiers<'t>(wholes: &'t [Whole<'t>]) -> BTreeMap<&'t str, Dossier<'t>> {
    let mut all = BTreeMap::<_, Dossier>::new();
    for whole in wholes {
        for &(position, action) in &whole.actions {
            let Action::Reservation { id, step } = action else {
                continue;
            };
            let dossier = all.entry(id.as_str()).or_default();
            match whole.op.refusal.map(|it| (it.operation(), it.reason())) {
                None => dossier.steps.push((whole, *step)),
                // A batch of several steps may have been refused for its own commit.
                Some((at, Reason::AlreadyCommitted))
                    if at == position && whole.actions.len() == 1 =>
                {
                    let both = dossier.repeat.into_iter().chain([&whole.op]);
                    dossier.repeat = both.min_by_key(|op| op.end);
                }
                Some(_) => {}
            }
        }
    }
    all
}

impl<'t> Dossier<'t> {
    /// Each reserve with its amount and its terms.
    pub fn reserves(&self) -> impl Iterator<Item = (&'t Whole<'t>, i64, OnExpiry)> {
        self.steps.iter().filter_map(|&(whole, step)| match step {
            Reserve {
                amount, on_expiry, ..
            } => Some((whole, amount, on_expiry)),
            _ => None,
        })
    }

    pub fn commits(&self) -> impl Iterator<Item = &'t Whole<'t>> {
        let commits = self
            .steps
            .iter()
            .filter(|(_, step)| matches!(step, Commit { .. }));
        commits.map(|(whole, _)| *whole)
    }

    /// From when it may have expired or been abandoned; [`NEVER`] if it was committed in time.
    pub fn earliest_expiry(&self) -> Time {
        if self.commits().any(|it| it.late == Some(false)) {
            return NEVER;
        }
        let times = self.steps.iter().map(|(whole, step)| match *step {
            Reserve { ttl, .. } | Extend { ttl } => deadline(&whole.op, ttl),
            Abandon => whole.op.start,
            Commit { .. } | Cancel { .. } => NEVER,
        });
        times.min().unwrap_or(NEVER)
    }

    /// The moments from which it may count against a cap for less than its amount, and for how much.
    pub fn shrinkings(&self, amount: i64, on_expiry: OnExpiry) -> Vec<(Time, i64)> {
        let was_committed = self.commits().any(|it| it.op.answered);
        let endings = self.steps.iter().filter_map(|(whole, step)| match *step {
            Commit { actual, .. } => Some((whole.op.start, actual.unwrap_or(amount))),
            Cancel { .. } if !was_committed => Some((whole.op.start, 0)),
            _ => None,
        });
        let release = (on_expiry == OnExpiry::Release).then(|| (self.earliest_expiry(), 0));
        let mut all = Vec::from_iter(endings.chain(release));
        all.sort_unstable();
        all
    }
}

/// Whether each reservation was made once at most, and committed once at most.
pub fn check(judge: &Judge, track: &Track) -> Verdict {
    for (id, dossier) in dossiers(&track.wholes) {
        let reserves = Vec::from_iter(dossier.reserves().map(|it| it.0));
        for (verb, calls) in [
            ("made", reserves),
            ("committed", dossier.commits().collect()),
        ] {
            let applied = Vec::from_iter(calls.iter().map(|it| &it.op).filter(|op| op.answered));
            if applied.len() > 1 {
                let summary = format!(
                    "the reservation {id:?} on {} was {verb} more than once",
                    track.key
                );
                return judge.violated(summary, applied);
            }
        }
    }
    Verdict::Holds
}

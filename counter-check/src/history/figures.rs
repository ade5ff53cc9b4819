//! How far a history is from exact, in units and in time.

use super::{
    CallId, History, Loss, Response, Time,
    bounds::Ledger,
    caps, converge,
    track::{NEVER, Track},
};

/// Totals over all keys. The units are what can be proved: an unknown write may hide as much again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// All calls.
    pub calls: usize,
    /// Calls that returned without an error, refusals included.
    pub answered: usize,
    /// Calls whose outcome is unknown.
    pub unknown: usize,
    /// Keys that were read or written.
    pub keys: usize,
    /// Keys that have a final read. `lost` and `doubled` cover only these.
    pub keys_with_final_read: usize,
    /// By how much the final reads fall short of the acknowledged writes, crash or no crash.
    pub lost: u64,
    /// By how much the final reads exceed every write that may have applied.
    pub doubled: u64,
    /// By how much caps were passed.
    pub overspent: u64,
}

impl Figures {
    pub(super) fn new(history: &History, tracks: &[Track]) -> Self {
        let calls = history.calls.iter();
        let mut figures = Self {
            calls: calls.len(),
            answered: calls.clone().filter(|call| call.is_answered()).count(),
            unknown: calls.filter(|c| c.response == Response::Unknown).count(),
            keys: tracks.len(),
            ..Self::default()
        };
        for track in tracks.iter().filter(|it| !it.is_opaque) {
            let count = |total: &mut u64, units: i128| {
                *total = total.saturating_add(units.max(0).try_into().unwrap_or(u64::MAX));
            };
            let overspent = caps::overspend(track).map_or(0, |proof| proof.units);
            count(&mut figures.overspent, overspent);
            let values = || converge::final_reads(track).map(|(_, value)| value);
            if let Some((lowest, highest)) = values().min().zip(values().max()) {
                let range = |value| converge::nearest_range(track, value, Loss::Nothing);
                figures.keys_with_final_read += 1;
                count(&mut figures.lost, range(lowest).0 - i128::from(lowest));
                count(&mut figures.doubled, i128::from(highest) - range(highest).1);
            }
        }
        figures
    }
}

/// How stale one key's reading in one call was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Staleness {
    /// A read, or a batch that told a value.
    pub call: CallId,
    /// The least time with which it passes [`Check::Stale`](super::Check::Stale); 0 if it is fresh,
    /// and `None` if no delay explains the value.
    pub lag: Option<Time>,
}

pub(super) fn staleness(tracks: &[Track], loss: Loss) -> Vec<Staleness> {
    let mut all = Vec::new();
    for track in tracks {
        let ledger = Ledger::new(track, loss);
        for op in track.ops.iter().filter(|op| op.found().is_some()) {
            let allows = |lag| ledger.allows(op, lag);
            let lag = match allows(0) {
                true => Some(0),
                false => allows(NEVER).then(|| least(allows)),
            };
            let call = CallId(op.call);
            all.push(Staleness { call, lag });
        }
    }
    all.sort_by_key(|staleness| staleness.call);
    all
}

/// The least lag that is allowed, given that 0 is not and [`NEVER`] is.
fn least(allows: impl Fn(Time) -> bool) -> Time {
    let (mut refused, mut allowed): (Time, Time) = (0, 1);
    while !allows(allowed) {
        (refused, allowed) = (allowed, allowed.saturating_mul(16));
    }
    while allowed - refused > 1 {
        let middle = refused.midpoint(allowed);
        *(if allows(middle) {
            &mut allowed
        } else {
            &mut refused
        }) = middle;
    }
    allowed
}

//! The scenarios that each subject is put through.

mod feeds;
mod pileups;
mod redis;
mod reservations;
mod rows;

use super::{
    Fault::{self, *},
    stack::Stack,
};
use crate::{history::Check, recipes::Flush};

pub struct Case {
    pub scenario: String,
    /// The faults that it is about, and how many of them it takes. Otherwise any one.
    pub faults: Option<(usize, &'static [Fault])>,
    /// For a recipe: the check that it must be seen to fail.
    pub flaw: Option<Check>,
    pub size: Size,
}

/// Which depths have time for it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Size {
    /// Even a quick run has.
    Tiny,
    Small,
    /// Only a deep run has delays, which multiply the states by ten.
    Large,
    /// Only a deep run has any fault or pause.
    Huge,
}

fn any_fault(scenario: &str) -> Case {
    Case {
        scenario: scenario.into(),
        faults: None,
        flaw: None,
        size: Size::Small,
    }
}

fn tiny(case: Case) -> Case {
    Case {
        size: Size::Tiny,
        ..case
    }
}

fn large(scenario: &str) -> Case {
    Case {
        size: Size::Large,
        ..any_fault(scenario)
    }
}

fn huge(scenario: &str) -> Case {
    Case {
        size: Size::Huge,
        ..with(1, Fault::ALL, scenario)
    }
}

pub fn with(count: usize, kinds: &'static [Fault], scenario: &str) -> Case {
    Case {
        faults: Some((count, kinds)),
        ..any_fault(scenario)
    }
}

fn flaw(check: Check, kinds: &'static [Fault], scenario: &str) -> Case {
    Case {
        flaw: Some(check),
        ..with(kinds.len(), kinds, scenario)
    }
}

/// Recipe (c) forgets a count while it reloads, and so lets one too many through.
const OVERSPEND: &str = "first A: add x 1 cap 2; A: add x 1 cap 2, add x 1 cap 2";

/// Both hold units under a high cap, and then only one more add fits under the low one.
const LOWERED_CAP: &str = "first A: add x 1 cap 16, flush; first B: add x 1 cap 16, flush; \
    A: add x 1 cap 3; B: add x 1 cap 3";

/// The application holds the row of `x` while the chunk for `y` waits behind it.
const LOCKED_ROW: &str = "first A: record x 1, record y 2; A: flush; direct: commit add x 4";

/// A list for each topic. The first of each is also the quick run's.
pub fn topics(stack: Stack) -> [Vec<Case>; 6] {
    let fit = |cases| match stack.partitions() {
        Some(_) => redis::borrowed(cases),
        None => cases,
    };
    [
        counts(stack),
        fit(reservations::cases(stack)),
        rows::folds(stack),
        fit(rows::merges(stack)),
        fit(feeds::cases(stack)),
        pileups::cases(stack),
    ]
}

fn counts(stack: Stack) -> Vec<Case> {
    match stack {
        Stack::Sql => guarded().into_iter().chain(sql()).collect(),
        Stack::LockedSql => sql(),
        Stack::Cache => cache(),
        Stack::WriteBehind(None) => write_behind(),
        Stack::WriteBehind(Some(_)) => journaled(),
        Stack::WriteBehindOverCache => vec![
            any_fault("A: record x 1, read x; B: read x"),
            with(
                1,
                &[Crash, RedisCutOff],
                "first B: read x; A: record x 1, flush, read x",
            ),
            with(
                1,
                &[RedisCutOff],
                "first B: read x; A: record x 1; B: sleep 950, read x, sleep 400, read x",
            ),
        ],
        Stack::Redis(1) => [
            redis::store(),
            redis::borrowed(guarded()),
            redis::borrowed(sql()),
        ]
        .into_iter()
        .flatten()
        .collect(),
        Stack::Redis(_) => redis::divided_store(),
        Stack::WriteBehindOverRedis(partitions, None) => redis::write_behind(partitions),
        Stack::WriteBehindOverRedis(partitions, Some(_)) => redis::journaled(partitions),
        Stack::Escrow(journal) => escrow(journal.is_some()),
        Stack::CountedCache => {
            let warm = "first B: read x; A: join x ann; B: read x, read x";
            vec![
                flaw(Check::Linearizable, &[Crash], warm),
                flaw(Check::Linearizable, &[LostRequest], warm),
                flaw(
                    Check::Converged,
                    &[Delay],
                    "first A: join x bo, read x; A: join x ann",
                ),
            ]
        }
        Stack::Buffer(Flush::ThenReload) => {
            vec![flaw(Check::CrashLoss, &[], "A: add x 1, add x 1")]
        }
        Stack::Buffer(Flush::ReloadAndRotate) => vec![flaw(Check::Caps, &[], OVERSPEND)],
        Stack::Buffer(Flush::AbsoluteTotals) => vec![
            flaw(Check::CrashLoss, &[], "A: add x 1; B: add x 1"),
            flaw(Check::CrashLoss, &[], "A: add x 1; A: add x 1"),
        ],
        Stack::Buffer(_) => vec![flaw(Check::CrashLoss, &[], "A: add x 1")],
        Stack::BlindRetry => vec![flaw(
            Check::CountedOnce,
            &[LostReply],
            "A: add x 1; B: read x",
        )],
    }
}

/// `direct` takes the locked path. After a refusal, a process looks at the key before it writes.
fn guarded() -> Vec<Case> {
    let refused = |scenario: &str| format!("first A: join x ann, join x ann; {scenario}");
    vec![
        any_fault("A: add x 1 cap 1; A: read x; direct: add x 1 cap 1"),
        any_fault("A: add x 1 cap 1; A: add x 1 cap 1; B: add x 1 cap 2"),
        any_fault("A: add x 1 token t, read x; direct: add x 1 token t"),
        any_fault("A: join x ann + add y 1 token t; direct: join x ann, leave x ann"),
        any_fault("A: commit join x ann token t; direct: join x ann token t"),
        any_fault(&refused("A: join x ann; direct: leave x ann, read x")),
        any_fault(&refused("A: join x bo cap 2; direct: join x cy cap 2")),
        any_fault(&refused("A: join x ann; A: leave x ann; direct: remove x")),
        any_fault(&refused(
            "A: add x 1 cap 1 token t; direct: add x 1 cap 1 token t",
        )),
    ]
}

fn sql() -> Vec<Case> {
    vec![
        any_fault("A: add x 1; A: add x 1 cap 1; B: read x"),
        any_fault("A: read x; A: read x; B: add x 1"),
        // Two groups are in flight, and the third batch waits for both.
        with(
            1,
            &[Crash, LostReply, LateExecution],
            "A: add x 1; A: add y 1; A: add x 1 cap 1 + add y 1",
        ),
        large("A: add x 1; A: add x 2; A: add x 4; B: read x"),
        any_fault("A: add x 1 token t, add x 1 token t; B: add x 1 token t"),
        any_fault("A: add x 1 + add y 1; B: add y 1 + add x 1 cap 1, read x y"),
        any_fault("A: join x ann + add y 5; B: join x ann + add y 5, leave x ann"),
        any_fault("first A: join x ann; A: remove x; B: join x ann, read x"),
        any_fault("A: commit join x ann cap 1; B: join x bo cap 1; B: add y 1"),
        any_fault("A: rollback add x 1; B: add x 1, read x"),
        any_fault("first A: set x 9223372036854775806; A: add x 1; A: add x 1; B: add x -1"),
        large("A: add x 1 cap 2, read x; B: add x 1 cap 2; C: add x 1 cap 2"),
        with(
            2,
            Fault::ALL,
            "A: add x 1 token t; B: add x 1 token t, read x",
        ),
    ]
}

fn cache() -> Vec<Case> {
    let warm = |scenario: &str| format!("first B: read x; {scenario}");
    vec![
        any_fault(&warm("A: add x 1; B: read x, read x")),
        any_fault("A: add x 1, read x; B: read x"),
        huge("A: read x; A: read x; B: add x 1"),
        large(&warm("A: read x; A: read x; B: add x 1")),
        // The first reader looks up for itself, so it takes three for two to share a lookup.
        with(0, &[], &warm("A: read x; A: read x; A: read x; B: add x 1")),
        any_fault(&warm("A: add x 1; B: add x 1, read x")),
        any_fault(&warm("A: add x 1; B: add x 1 cap 1, read x")),
        large(&warm("A: add x 1 token t; B: add x 1 token t, read x")),
        large("first B: add x 1, read x; A: remove x; B: add x 1, read x"),
        any_fault(&warm("A: commit add x 1; B: read x, read x")),
        any_fault(&warm("A: rollback add x 1; B: read x, read x")),
        with(
            1,
            &[Crash, Eviction],
            "first A: add x 1 token t; A: read x; B: add x 1, add x 1 token t, read x",
        ),
        with(
            2,
            &[Eviction, LateExecution],
            "A: read x, read x; B: add x 1",
        ),
        with(1, &[Eviction], "A: read x, read x; B: add x 1, read x"),
        with(
            2,
            &[Crash, RedisRestart],
            "first A: read x; A: add x 1, read x",
        ),
        with(
            2,
            &[Delay, RedisRestart],
            "first A: read x; A: add x 1, read y, read x",
        ),
        with(
            1,
            &[RedisCutOff],
            &warm("A: add x 1; B: sleep 600, read x, sleep 600, read x"),
        ),
        with(
            1,
            &[RedisCutOff],
            &warm(
                "first B: add x 1 token t; A: add x 1; B: sleep 600, add x 1 token t, sleep 600, read x",
            ),
        ),
        with(1, &[Crash], &warm("A: add x 1, read x; B: read x")),
        // Both find the slot vacant, and renew the witness.
        with(0, &[], "first A: sleep 1000; A: read x; B: add x 1"),
        any_fault(
            "first A: add x 4; first copy: set x 7, sleep 1000, read x; A: read x; copy: add x 1",
        ),
        with(
            0,
            &[],
            "first A: read x; copy: add x 7, sleep 1000, read x; A: read x",
        ),
        with(
            1,
            &[Delay],
            "first A: backup; A: add x 5; B: restore, close, sleep 1000, read x, read x",
        ),
        with(
            1,
            &[Delay],
            "first A: backup, add x 5, read x; A: restore, sleep 1000, read x, sleep 1050, read x",
        ),
    ]
}

fn write_behind() -> Vec<Case> {
    vec![
        any_fault("A: record x 1, read x; B: record x 1"),
        any_fault("A: add x 1, add x 1, read x"),
        any_fault("A: record x 1, flush; A: read x"),
        any_fault("A: record x 1; A: add x 1 cap 1, read x"),
        large("A: set x 5; A: read x, read x"),
        any_fault("A: record x 1, close; A: record x 1"),
        any_fault("A: add x 1 + add y 1, record x 1"),
        any_fault("A: record x 1, record x 1; direct: retire 1"),
        any_fault("first B: read x; A: record x 1; B: sleep 3100, read x"),
        any_fault("A: record x 1, flush, record x 1, flush"),
        with(
            2,
            &[LostReply, LateExecution],
            "A: record x 1, flush; direct: retire 1",
        ),
        with(2, &[LateExecution], "A: add x 1 cap 5, read x, read x"),
        with(
            1,
            &[LostReply],
            "first direct: set x 9223372036854775807; A: record x 1, record y 1",
        ),
        any_fault("A: record x 1, flush, record x 1; direct: heartbeat 1"),
        // A chunk is declined after two waits for a lock.
        with(
            2,
            &[LockTimeout],
            "A: record x 1, set x 5; direct: commit add x 0",
        ),
        with(3, &[LockTimeout, Crash], LOCKED_ROW),
        // A guarded sending can arrive after its chunk has been declined.
        with(2, &[LockTimeout, LateExecution], LOCKED_ROW),
        // A sending that is late must not apply beside the next one.
        with(
            2,
            &[LockTimeout, LateExecution],
            "A: record x 1, record y 2, flush",
        ),
        large("first B: record x 4; A: barrier; B: record x 1"),
        large("first B: record x 4; A: overwrite x 0"),
        with(
            0,
            &[],
            "first B: record x 4; direct: barrier; direct: retire 1",
        ),
    ]
}

fn journaled() -> Vec<Case> {
    vec![
        large("A: record x 1, read x; B: add x 1 cap 1"),
        large("A: record x 1, record x 2; A: flush"),
        any_fault("A: add x 1; A: read x"),
        any_fault("A: record x 1, close, read x"),
        any_fault("A: add x 1 + add y 1, record x 1"),
        large("A: record x 1, record x 2; direct: retire 1"),
        with(2, &[Crash, PowerLoss], "A: record x 1, flush"),
        with(2, &[LostRequest, Crash], "A: record x 1, record y 2, flush"),
        with(
            3,
            &[LockTimeout, Crash],
            "first A: record x 1; A: flush; direct: commit add x 4",
        ),
        Case {
            size: Size::Huge,
            ..with(3, &[LockTimeout, Crash], LOCKED_ROW)
        },
    ]
}

/// Cap 8 is the least that leaves a process a spare unit after its first add.
fn escrow(has_journal: bool) -> Vec<Case> {
    let holding = |scenario: &str| format!("first A: add x 1 cap 8; {scenario}");
    let mut cases = vec![
        large("A: add x 1 cap 1; direct: add x 1 cap 1"),
        large("A: add x 1 cap 1, read x"),
        large("A: add x 1 cap 1; B: add x 1 cap 1"),
        with(0, &[], OVERSPEND),
        with(
            2,
            &[LockTimeout],
            "first A: add x 1 cap 1; A: flush; direct: commit add x 0, retire 1",
        ),
        with(
            2,
            &[LockTimeout],
            &holding("A: flush, add x 1 cap 8; direct: commit add x 6 cap 8"),
        ),
    ];
    // After this, the hold of `x` is lent to the store, and has one unit left.
    let lending = |scenario: &str| format!("first A: add x 1 cap 40 + join y ann; {scenario}");
    cases.extend([
        with(
            1,
            &[Crash, LostReply, LateExecution],
            "A: add x 1 cap 36 + join y ann, read x",
        ),
        with(
            1,
            &[Crash, LateExecution],
            &lending("A: add x 1 cap 40 token t; direct: add x 38 cap 40"),
        ),
    ]);
    if has_journal {
        let deaths = &[Crash, PowerLoss];

        cases.extend([
            with(2, deaths, "A: add x 1 cap 1"),
            with(1, deaths, "A: add x 1 cap 1, add x 1 cap 1"),
            with(1, deaths, &holding("A: add x 1 cap 8")),
            with(
                1,
                &[Crash, PowerLoss, LostReply],
                "first A: add x 1 cap 1; direct: retire 1",
            ),
            huge(&holding("A: add x 1 cap 8; direct: add x 7 cap 8")),
        ]);
    } else {
        cases.extend([
            with(
                1,
                &[Crash],
                "A: add x 1 cap 2; B: add x 1 cap 2; direct: add x 1 cap 2",
            ),
            with(2, &[Crash], "A: add x 1 cap 1, add x 1 cap 1"),
            large(&holding("A: add x 1 cap 8; direct: add x 7 cap 8")),
            large("A: add x 1 cap 1; direct: retire 1"),
            large(&holding(
                "A: add x 1 cap 8; direct: remove x, add x 8 cap 8",
            )),
            with(0, &[], &holding("A: set x 8, add x 1 cap 8")),
            any_fault(&holding("A: add x 7 cap 8 token t")),
            any_fault(&holding("A: record x 7, add x 1 cap 8")),
            large(&holding("A: add x 1 cap 8, read x; direct: retire 1")),
            with(
                0,
                &[],
                "first A: add x 1 cap 1; direct: retire 1; A: sleep 950, read x",
            ),
            with(
                1,
                &[LostReply],
                "A: add x 1 cap 1, read x; A: flush; direct: retire 1",
            ),
            large("A: add x 1 cap 1 + add y 1 cap 2; direct: add y 2 cap 2"),
            large("A: add x 1 cap 1, read x; direct: add x 1 cap 1"),
            huge(LOWERED_CAP),
            with(
                1,
                &[LostReply, LateExecution],
                &lending("A: add x 1 cap 40 + add y 1 cap 2, read x y"),
            ),
            with(0, &[], &lending("A: add x 1 cap 40 token t; A: read x")),
            with(
                0,
                &[],
                &lending("A: add x 1 cap 40 token t; A: add x 1 cap 40"),
            ),
            with(
                1,
                &[LostReply],
                &lending("A: add x 1 cap 40 token t; direct: add x 1 cap 40 token t"),
            ),
            with(
                0,
                &[],
                &lending("A: add x 1 cap 40 token t; direct: retire 1"),
            ),
            with(0, &[], &lending("A: add x 1 cap 40 token t; A: set x 40")),
            with(
                0,
                &[],
                &lending("A: add x 1 cap 40 token t; A: add x 1 cap 40 token u"),
            ),
            with(0, &[], &lending("A: add x 1 cap 40 token t; A: close")),
            with(
                0,
                &[],
                &lending("A: add x 1 cap 2 token t; direct: add x 1 cap 2"),
            ),
        ]);
    }
    cases
}

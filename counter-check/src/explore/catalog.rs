//! The scenarios that each subject is put through.

use super::{
    Fault::{self, *},
    subject::Stack,
};
use crate::{history::Check, recipes::Flush};

pub struct Case {
    pub scenario: String,
    /// The faults that it is about, and how many of them it takes. Otherwise any one.
    pub faults: Option<(usize, &'static [Fault])>,
    /// For a recipe: the check that it must be seen to fail.
    pub flaw: Option<Check>,
}

fn any_fault(scenario: &str) -> Case {
    Case {
        scenario: scenario.into(),
        faults: None,
        flaw: None,
    }
}

fn with(count: usize, kinds: &'static [Fault], scenario: &str) -> Case {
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

/// The first of each list is also the quick run's.
pub fn cases(stack: Stack) -> Vec<Case> {
    match stack {
        Stack::Sql => sql(),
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
        ],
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

fn sql() -> Vec<Case> {
    Vec::from(
        [
            "A: add x 1; A: add x 1 cap 1; B: read x",
            "A: read x; A: read x; B: add x 1",
            "A: add x 1; A: add x 2; A: add x 4; B: read x",
            "A: add x 1 token t, add x 1 token t; B: add x 1 token t",
            "A: add x 1 + add y 1; B: add y 1 + add x 1 cap 1, read x y",
            "A: join x ann + add y 5; B: join x ann + add y 5, leave x ann",
            "first A: join x ann; A: remove x; B: join x ann, read x",
            "A: commit join x ann cap 1; B: join x bo cap 1; B: add y 1",
            "A: rollback add x 1; B: add x 1, read x",
            "first A: set x 9223372036854775806; A: add x 1; A: add x 1; B: add x -1",
        ]
        .map(any_fault),
    )
}

fn cache() -> Vec<Case> {
    let mut cases = Vec::from(
        [
            "first B: read x; A: add x 1; B: read x, read x",
            "A: add x 1, read x; B: read x",
            "A: read x; A: read x; B: add x 1",
            "first B: read x; A: read x; A: read x; B: add x 1",
            "first B: read x; A: add x 1; B: add x 1, read x",
            "first B: read x; A: add x 1; B: add x 1 cap 1, read x",
            "first B: read x; A: add x 1 token t; B: add x 1 token t, read x",
            "first B: add x 1, read x; A: remove x; B: add x 1, read x",
            "first B: read x; A: commit add x 1; B: read x, read x",
            "first B: read x; A: rollback add x 1; B: read x, read x",
        ]
        .map(any_fault),
    );
    cases.extend([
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
        with(2, &[Crash, Eviction], "A: add x 1; B: read x, read x"),
        with(
            2,
            &[Crash, RedisRestart],
            "first A: read x; A: add x 1, read x",
        ),
        with(
            2,
            &[Delay, RedisRestart],
            "first A: read x; A: add x 1, read x, read x",
        ),
        with(
            1,
            &[RedisCutOff],
            "first B: read x; A: add x 1; B: sleep 600, read x, sleep 600, read x",
        ),
    ]);
    cases
}

fn write_behind() -> Vec<Case> {
    let mut cases = Vec::from(
        [
            "A: record x 1, read x; B: record x 1",
            "A: add x 1, add x 1, read x",
            "A: record x 1, flush; A: read x",
            "A: record x 1; A: add x 1 cap 1, read x",
            "A: set x 5; A: read x, read x",
            "A: record x 1, close; A: record x 1",
            "A: add x 1 + add y 1, record x 1",
            "A: record x 1, record x 1; direct: retire 1",
            "first B: read x; A: record x 1; B: sleep 3100, read x",
        ]
        .map(any_fault),
    );
    cases.extend([
        with(
            2,
            &[LostReply, LateExecution],
            "A: record x 1; direct: retire 1",
        ),
        with(2, &[LateExecution], "A: add x 1 cap 5, read x, read x"),
    ]);
    cases
}

fn journaled() -> Vec<Case> {
    let mut cases = Vec::from(
        [
            "A: record x 1, read x; B: add x 1 cap 1",
            "A: record x 1, record x 2; A: flush",
            "A: add x 1; A: read x",
            "A: record x 1, close, read x",
            "A: add x 1 + add y 1, record x 1",
            "A: record x 1, record x 2; direct: retire 1",
        ]
        .map(any_fault),
    );
    cases.push(with(2, &[Crash, PowerLoss], "A: record x 1, flush"));
    cases
}

/// Cap 8 is the least that leaves a process a spare unit after its first add.
fn escrow(has_journal: bool) -> Vec<Case> {
    let holding = |scenario: &str| any_fault(&format!("first A: add x 1 cap 8; {scenario}"));
    let mut cases = vec![
        any_fault("A: add x 1 cap 1, read x; direct: add x 1 cap 1"),
        holding("A: add x 1 cap 8; direct: add x 7 cap 8"),
        any_fault("A: add x 1 cap 1; direct: retire 1"),
        with(0, &[], OVERSPEND),
    ];
    if has_journal {
        cases.push(with(
            2,
            &[Crash, PowerLoss],
            "A: add x 1 cap 1, add x 1 cap 1",
        ));
        return cases;
    }
    cases.extend([
        any_fault("A: add x 1 cap 2; B: add x 1 cap 2; direct: add x 1 cap 2"),
        holding("A: add x 1 cap 8; direct: remove x, add x 8 cap 8"),
        holding("A: set x 8, add x 1 cap 8"),
        holding("A: add x 7 cap 8 token t"),
        holding("A: record x 7, add x 1 cap 8"),
        holding("A: add x 1 cap 8, read x; direct: retire 1"),
        any_fault("A: add x 1 cap 1 + add y 1 cap 2; direct: add y 2 cap 2"),
        with(
            0,
            &[],
            "first A: add x 1 cap 16, flush; first B: add x 1 cap 16, flush; A: add x 1 cap 3; B: add x 1 cap 3",
        ),
    ]);
    cases
}

/// What generated scenarios are made of.
fn alphabet(stack: Stack) -> &'static [&'static str] {
    match stack {
        Stack::Sql | Stack::Cache => &[
            "read x",
            "add x 1",
            "add x 1 cap 1 token t",
            "join x ann",
            "leave x ann",
            "add x 1 cap 2 + add y 1",
            "set x 1",
            "remove x",
            "read x y",
            "commit add x 1 cap 2",
        ],
        Stack::Escrow(_) => &[
            "read x",
            "add x 1 cap 8",
            "add x 5 cap 8",
            "add x 2 cap 8 + add y 1 cap 1",
            "add x 3 cap 8 token t",
            "flush",
            "close",
            "retire 1",
        ],
        _ => &[
            "read x",
            "record x 1",
            "add x 2",
            "add x 4 + add y 1",
            "join x ann",
            "add x 1 token t",
            "read x y",
            "flush",
            "close",
            "retire 1",
        ],
    }
}

/// Every way for two processes to make three calls out of the alphabet's first `letters`.
pub fn all_of_three(stack: Stack, letters: usize) -> Vec<Case> {
    let (letters, mut cases) = (&alphabet(stack)[..letters], Vec::new());
    for (index, first) in letters.iter().enumerate() {
        for other in letters {
            let in_turn = letters.iter().map(|second| format!("A: {first}, {second}"));
            let at_once = letters[index..]
                .iter()
                .map(|it| format!("A: {first}; A: {it}"));
            cases.extend(
                in_turn
                    .chain(at_once)
                    .map(|a| with(1, Fault::ALL, &format!("{a}; B: {other}"))),
            );
        }
    }
    cases
}

/// Up to three processes, four clients and twelve calls.
pub fn random_scenario(stack: Stack, random: &mut fastrand::Rng) -> String {
    let (letters, processes) = (alphabet(stack), random.usize(1..=3));
    let client = |_| {
        let process = ["A", "B", "C"][random.usize(..processes)];
        let calls = (0..random.usize(2..=3)).map(|_| letters[random.usize(..letters.len())]);
        format!("{process}: {}", Vec::from_iter(calls).join(", "))
    };
    Vec::from_iter((0..4).map(client)).join("; ")
}

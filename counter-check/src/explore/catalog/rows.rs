//! The scenarios about rows that move: pending adds that are folded, and members of merged counters.

use super::{Case, Fault::*, Stack, any_fault, large, with};

pub fn folds(stack: Stack) -> Vec<Case> {
    let waiting = |scenario: &str| format!("first A: commit record x 1; {scenario}");
    match stack {
        Stack::Sql => vec![
            any_fault(&waiting("A: flush, read x; B: maintain")),
            // The add with the lower number can commit last.
            large("A: commit record x 1; B: commit record x 2, flush, read x"),
            any_fault("A: rollback record x 1; B: commit record x 2, flush"),
            any_fault(&waiting("A: flush, read x; B: commit add x 2")),
            any_fault(&waiting("A: barrier, set x 5; B: maintain")),
            any_fault(&waiting(
                "first A: commit record y 2; A: flush; B: add y 4 + add x 8",
            )),
            any_fault(&waiting(
                "first A: commit record y 2, set x 9223372036854775807; A: flush; B: flush",
            )),
            with(
                2,
                &[LostReply, LateExecution, Crash],
                &waiting("A: flush, flush, read x"),
            ),
            with(
                3,
                &[LockTimeout],
                &waiting("A: flush, read x; B: commit add x 2"),
            ),
        ],
        Stack::Cache => vec![with(
            1,
            &[LostReply],
            &waiting("first A: read x; A: flush, read x; B: maintain"),
        )],
        Stack::WriteBehind(None) => vec![
            with(
                1,
                &[LostReply, Crash],
                &waiting("A: record x 2, flush, read x"),
            ),
            with(
                1,
                &[LostReply],
                &waiting("first A: read x; A: flush, read x"),
            ),
        ],
        _ => Vec::new(),
    }
}

pub fn merges(stack: Stack) -> Vec<Case> {
    let liked = |scenario: &str| {
        any_fault(&format!(
            "first A: join x ann + join x bo + join y ann; {scenario}"
        ))
    };
    match stack {
        Stack::Sql | Stack::Redis(1) => vec![
            liked("A: merge x y, merge x y; B: join y bo"),
            liked("A: merge x y; B: join x cy, leave y ann"),
            liked("A: merge x y; B: merge y x"),
            liked("A: merge x y; B: erase bo"),
        ],
        _ => Vec::new(),
    }
}

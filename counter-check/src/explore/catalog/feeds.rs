//! The scenarios about the feed. Each ends with a clean round, after which the copy must be right.

use super::{Case, Fault::*, Stack, any_fault, with};

pub fn cases(stack: Stack) -> Vec<Case> {
    let new = |scenario: &str| format!("first A: set x 1, lease; {scenario}");
    let known = |scenario: &str| format!("first A: set x 1, lease, follow; {scenario}");
    let lossy = &[LostReply, LateExecution, Crash];
    match stack {
        Stack::Sql => vec![
            any_fault(&new("A: follow; B: remove x")),
            // The counter comes back to the value that was acknowledged.
            any_fault(&known("A: follow; B: add x 1, add x -1")),
            any_fault(&known("A: follow, follow; B: remove x, add x 1")),
            // The write that began first can commit last.
            with(
                0,
                &[],
                &known("A: follow; B: commit add x 1; direct: add y 1"),
            ),
            with(2, lossy, &new("A: follow, remove x, follow")),
            any_fault(&new("A: follow, release; B: lease, remove x, follow")),
            any_fault("first A: set x 1; A: lease, follow; B: lease, add x 1, follow"),
            // An old delivery lands on a newer one, and only its acknowledgement says so.
            with(0, &[], &new("A: follow; B: add x 1, lapse, lease, follow")),
            with(0, &[], &new("A: follow; B: remove x, lapse, lease, follow")),
            with(0, &[], &new("A: follow; A: remove x, follow")),
            // A fault can lose that acknowledgement, so here the copy has to go by the versions.
            any_fault(&new(
                "A: follow by version; B: remove x, lapse, lease, follow by version",
            )),
        ],
        Stack::WriteBehind(None) => vec![with(
            1,
            &[LostReply, Crash],
            &known("A: record x 1, follow, flush, follow"),
        )],
        _ => Vec::new(),
    }
}

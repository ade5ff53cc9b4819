//! The scenarios about the feed. Each ends with a clean round, after which the copy must be right.

use super::{Case, Fault::*, Stack, any_fault, with};

pub fn cases(stack: Stack) -> Vec<Case> {
    let new = |scenario: &str| format!("first A: set x 1, lease; {scenario}");
    let known = |scenario: &str| format!("first A: set x 1, lease, follow; {scenario}");
    let lossy = |scenario: &str| with(1, &[LostRequest, LostReply, LateExecution, Crash], scenario);
    let faultless = |scenario: &str| with(0, &[], scenario);
    match stack {
        Stack::Sql | Stack::Redis(1) => vec![
            lossy(&new("A: follow; B: remove x")),
            // The counter comes back to the value that was acknowledged.
            any_fault(&known("A: follow; B: add x 1, add x -1")),
            lossy(&known("A: follow, follow; B: remove x, add x 1")),
            // The write that began first can commit last.
            faultless(&known("A: follow; B: commit add x 1; direct: add y 1")),
            with(
                2,
                &[LostReply, LateExecution, Crash],
                &new("A: follow, remove x, follow"),
            ),
            lossy(&new("A: follow, release; B: lease, remove x, follow")),
            faultless("first A: set x 1; A: lease, follow; B: lease, add x 1, follow"),
            // An old delivery lands on a newer one, and only its acknowledgement says so.
            faultless(&new("A: follow; B: add x 1, lapse, lease, follow")),
            faultless(&new("A: follow; B: remove x, lapse, lease, follow")),
            // A fault can lose that acknowledgement, so here the copy has to go by the versions.
            lossy(&new(
                "A: follow by version; B: remove x, lapse, lease, follow by version",
            )),
        ],
        // The consumer is in the partition of `y`, so a failover can take `x` back without its mark.
        Stack::Redis(_) => vec![
            lossy(&known("A: add x 1, follow")),
            lossy(&known("A: add x 1, follow, add x 2")),
            lossy(&new("A: follow; B: remove x")),
        ],
        Stack::WriteBehind(None) | Stack::WriteBehindOverRedis(1, None) => vec![with(
            1,
            &[LostReply, Crash],
            &known("A: record x 1, follow, flush, follow"),
        )],
        _ => Vec::new(),
    }
}

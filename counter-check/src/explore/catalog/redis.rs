//! The scenarios about Redis as the store. With two partitions, `x` and `u` are in partition 0, beside
//! the writers' rows, and `y`, `z` and `v` are in partition 1.

use super::{Case, Fault::*, any_fault, huge, large, tiny, with};

/// The SQL store's scenarios have many more steps here, so they get one fault, of the kinds that leave
/// a write in doubt or take it back.
pub fn borrowed(cases: Vec<Case>) -> Vec<Case> {
    let fit = |case: Case| match case.faults {
        Some((0, _)) => case,
        _ => with(1, &[LostReply, LateExecution, Failover], &case.scenario),
    };
    cases.into_iter().map(fit).collect()
}

/// One partition. It also gets the scenarios of the SQL store.
pub fn store() -> Vec<Case> {
    vec![
        // The loser of a conflict leases the counter for its next try.
        any_fault("A: set x 1; B: set x 2"),
        // A guard that is an interval would pass twice, if a request were ever sent again.
        any_fault("A: add x 1 cap 5, read x"),
        with(
            2,
            &[LeaseExpiry, LockTimeout, Crash],
            "A: set x 1; B: add x 2, add x 4",
        ),
        // The counter is made, removed and swept between a transaction's read and its write.
        with(0, &[], "A: set x 5, read x; B: add x 1, remove x, maintain"),
        with(
            1,
            &[LostReply, LateExecution],
            "first A: join x ann, remove x; A: maintain; B: join x ann, join x ann",
        ),
        // The counter is made again between a sweep's read and its write.
        tiny(with(
            0,
            &[],
            "first A: add x 1, remove x; A: maintain; B: add x 1",
        )),
        // The removal goes back while its members are being swept.
        with(
            1,
            &[Failover],
            "first A: join x ann; first B: remove x; A: maintain, join x ann",
        ),
        // Values, tokens, members and reservations go back together.
        with(
            2,
            &[Failover, LostReply, LateExecution],
            "A: add x 1 token t, add x 1 token t",
        ),
        with(2, &[Failover], "A: join x ann, join x ann; B: join x ann"),
        with(
            2,
            &[Failover, LostReply],
            "first A: reserve x r 3 cap 4; A: settle x r 2 of 3, settle x r 2 of 3",
        ),
    ]
}

pub fn divided_store() -> Vec<Case> {
    vec![
        any_fault("A: add x 1 + add y 1, add y 2; B: read x y"),
        any_fault("A: add x 1 + add u 1 token t; B: add y 1, read x y"),
        with(
            1,
            &[LostReply],
            "first A: join x ann, join y ann; A: erase ann",
        ),
        with(
            0,
            &[],
            "first A: join y ann + join y bo; A: merge y z; B: erase bo",
        ),
        with(
            2,
            &[Failover, LostReply],
            "A: add x 1 token t, add y 1 token s, add x 1 token t",
        ),
    ]
}

pub fn write_behind(partitions: u16) -> Vec<Case> {
    let buffered = |scenario: &str| format!("first A: record x 1, record y 2; {scenario}");
    let flushed = |scenario: &str| format!("first A: record x 1, record y 2, flush; {scenario}");
    if partitions == 1 {
        return vec![
            any_fault("A: record x 1, flush, record x 2, flush"),
            any_fault("A: add x 1, add x 1, read x"),
            large("A: record x 1, read x; B: record x 1"),
            large("A: record x 1, flush; A: read x"),
            large("A: record x 1; A: add x 1 cap 1, read x"),
            with(1, &[LostReply, LateExecution], "A: set x 5; A: read x"),
            large("A: record x 1, close; A: record x 1"),
            any_fault("A: record x 1, join x ann, join x ann"),
            with(2, &[LateExecution], "A: add x 1 cap 5, read x, read x"),
            with(
                1,
                &[LostReply],
                "first direct: set x 9223372036854775807; A: record x 1, record y 1",
            ),
            with(
                1,
                &[LostReply, LateExecution],
                "A: record x 1, flush; direct: heartbeat 1",
            ),
            huge("first B: record x 4; A: overwrite x 0"),
            huge("first B: record x 4; direct: barrier; direct: retire 1"),
            // A part meets the lease of a transaction that it has overtaken.
            with(
                1,
                &[LeaseExpiry, LockTimeout],
                "A: record x 1, flush, record x 2, flush; direct: set x 8",
            ),
        ];
    }
    vec![
        any_fault(&buffered("A: flush")),
        large(&buffered("A: flush, read x y")),
        // Memory refuses what a flush could not store in one step.
        any_fault("A: add x 1 + add y 1, add x 2 + add u 1, read x y"),
        // A retirement between a claim and its parts must not have the chunk sent under a new id.
        with(
            1,
            &[LostReply],
            &buffered("A: flush, record y 4, flush; direct: retire 1"),
        ),
        // A part arrives after the next one.
        with(
            2,
            &[LateExecution],
            &buffered("A: flush, record y 4, flush"),
        ),
        with(2, &[Refusal, LostReply], &buffered("A: close")),
        with(2, &[Failover], &flushed("A: record x 4, record y 8, flush")),
        // The loss must be reported even if the flush that finds it is sent again.
        with(
            2,
            &[Failover, LostReply, LateExecution, Refusal],
            &flushed("A: record x 4, record y 8, flush"),
        ),
        with(
            1,
            &[Failover],
            &flushed("A: record y 4, flush; direct: retire 1"),
        ),
    ]
}

pub fn journaled(partitions: u16) -> Vec<Case> {
    let buffered = |scenario: &str| format!("first A: record x 1, record y 2; {scenario}");
    if partitions == 1 {
        return vec![
            with(
                1,
                &[Crash, LostReply, Failover],
                "first A: record x 1; A: flush",
            ),
            large("A: record x 1, close, read x"),
            large("A: add x 1 + add y 1, record x 1"),
            with(2, &[Crash, PowerLoss], "A: record x 1, flush"),
            with(
                2,
                &[Crash, Failover],
                "first A: record x 1, flush; A: record x 2",
            ),
            // A part that a crash has kept back must not land on a recount.
            with(
                1,
                &[Crash],
                "first A: record x 1; A: flush; direct: retire 1, set x 5",
            ),
            // The writer is forgotten, with its marks, while its journal is being recovered.
            with(
                1,
                &[Crash],
                "first A: record x 1, flush; first direct: retire 1, age; direct: maintain",
            ),
        ];
    }
    vec![
        with(1, &[Crash, LostReply, Failover], &buffered("A: flush")),
        with(
            1,
            &[Crash, LateExecution, Refusal],
            &buffered("A: flush, read y"),
        ),
        with(
            1,
            &[Crash, LostReply],
            &buffered("first direct: retire 1; A: flush"),
        ),
        with(2, &[Crash, Failover], &buffered("A: flush")),
        // Two chunks are queued together, and partition 0 forgets both claims while the other has their parts.
        with(
            2,
            &[Crash, Failover],
            "first A: record y 1, record z 2, record v 4; A: require y max 9 + require z max 9 + require v max 9",
        ),
    ]
}

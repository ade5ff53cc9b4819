//! Small scenarios in which much comes together: three or four faults on one call, a group of
//! three calls, or every part of a batch at once.

use super::{
    Case,
    Fault::{self, *},
    Stack, any_fault, tiny, with,
};

/// What leaves a sender in doubt.
const DOUBTS: &[Fault] = &[LostRequest, LostReply, LateExecution, DatabaseCrash];
const REWRITES: &[Fault] = &[JournalRewrite, Crash];
const WHOLE_BATCH: &str = "join x ann + add x 1 cap 3 token t";

pub fn cases(stack: Stack) -> Vec<Case> {
    match stack {
        Stack::Sql | Stack::LockedSql | Stack::Redis(1) => store(),
        Stack::Cache => vec![
            with(2, DOUBTS, "first A: read x; A: add x 1 token t, read x"),
            with(
                3,
                &[LostRequest, LostReply, Eviction],
                "first A: read x; A: add x 1, read x",
            ),
        ],
        Stack::WriteBehind(None) | Stack::WriteBehindOverRedis(1, None) => vec![
            tiny(with(3, DOUBTS, "first A: record x 1; A: flush")),
            tiny(with(
                2,
                DOUBTS,
                &format!("first A: record x 1; A: {WHOLE_BATCH}"),
            )),
            with(4, DOUBTS, "first A: record x 1; A: flush"),
            with(3, DOUBTS, "first A: record x 1; A: flush; direct: retire 1"),
        ],
        Stack::WriteBehind(Some(_)) => journaled(),
        Stack::WriteBehindOverRedis(_, Some(_)) => {
            vec![with(2, REWRITES, "first A: record x 1; A: flush")]
        }
        Stack::Escrow(None) => vec![
            with(2, DOUBTS, "A: add x 1 cap 2"),
            with(3, DOUBTS, "first A: add x 1 cap 8; A: flush, add x 1 cap 8"),
        ],
        Stack::Escrow(Some(_)) => vec![
            with(
                1,
                &[JournalRewrite],
                "first A: add x 1 cap 8; A: add x 1 cap 8, close",
            ),
            with(2, REWRITES, "first A: add x 1 cap 8; A: add x 1 cap 8"),
        ],
        _ => Vec::new(),
    }
}

fn store() -> Vec<Case> {
    vec![
        tiny(with(3, DOUBTS, "A: add x 1 cap 1")),
        tiny(with(3, DOUBTS, &format!("A: {WHOLE_BATCH}"))),
        tiny(with(
            1,
            DOUBTS,
            &format!("A: {WHOLE_BATCH}; B: {WHOLE_BATCH}"),
        )),
        // The first call travels alone, and the other three wait for it and then share a commit.
        tiny(with(
            0,
            &[],
            "A: add x 1; A: add x 2 cap 4; A: join x ann; A: add x 2 cap 4 token t",
        )),
        with(
            1,
            DOUBTS,
            "A: add x 1; A: add x 2 cap 4; A: join x ann; A: add x 2 cap 4 token t",
        ),
        with(
            1,
            DOUBTS,
            "A: add x 1; A: add x 2 token t; A: add x 2 token t; A: add x 4",
        ),
        with(4, DOUBTS, "A: add x 1 cap 2 token t, add x 1 cap 2 token t"),
        with(3, DOUBTS, "A: add x 1; A: add x 2"),
        any_fault(&format!("A: {WHOLE_BATCH}; A: {WHOLE_BATCH}")),
    ]
}

fn journaled() -> Vec<Case> {
    let deaths = &[JournalRewrite, Crash, PowerLoss];
    vec![
        tiny(with(2, deaths, "first A: record x 1; A: record x 2, flush")),
        // The rewrite holds a chunk that the database may have.
        with(
            3,
            &[JournalRewrite, LostReply, Crash],
            "first A: record x 1; A: flush, record x 2",
        ),
        with(2, deaths, "first A: record x 1; A: flush; A: record x 2"),
        with(
            2,
            deaths,
            "first A: add x 1 + add y 1; A: record x 2, flush",
        ),
        with(4, &[LostReply, Crash], "first A: record x 1; A: flush"),
    ]
}

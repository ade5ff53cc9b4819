//! The scenarios about reservations and raises. A reservation lasts a minute unless it says otherwise.

use super::{Case, Fault::*, Stack, any_fault, large, with};

/// After this, `r` holds 3 of a cap of 4.
fn open(scenario: &str) -> String {
    format!("first A: reserve x r 3 cap 4; {scenario}")
}

/// The same, and `r` is past its deadline. `then` is empty, or says that it is charged.
fn due(then: &str, scenario: &str) -> String {
    format!("first A: reserve x r 3 cap 4 for 100 {then}, sleep 200; {scenario}")
}

pub fn cases(stack: Stack) -> Vec<Case> {
    match stack {
        Stack::Sql | Stack::Redis(1) => sql(),
        // The quick run has another scenario for each path.
        Stack::LockedSql => {
            let mut cases = sql();
            cases.swap(0, 1);
            cases
        }
        Stack::Cache => cache(),
        Stack::WriteBehind(None) | Stack::WriteBehindOverRedis(1, None) => write_behind(),
        Stack::Escrow(None) => escrow(),
        _ => Vec::new(),
    }
}

fn sql() -> Vec<Case> {
    vec![
        any_fault(
            "A: reserve x r 3 cap 4, settle x r 2 of 3, settle x r 2 of 3; B: reserve x s 2 cap 4",
        ),
        any_fault(&due(
            "charging",
            "A: settle x r 2 of 3; B: reserve x s 1 cap 3",
        )),
        any_fault("A: reserve x r 3 cap 4 + add y 1, reserve x r 3 cap 4 + add y 1"),
        any_fault(&open(
            "A: settle x r 2 of 3 + add y 1; B: settle x r 2 + add y 1",
        )),
        any_fault(&open("A: settle x r 5 of 3; B: cancel x r of 3, read x")),
        // The reserve may execute after its sender has given up and cancelled.
        any_fault("A: reserve x r 3 cap 4, cancel x r of 3, add x 4 cap 4"),
        any_fault(&due("", "A: settle x r 3 of 3; B: add x 2 cap 4")),
        any_fault(&due("", "A: extend x r 60000; B: reserve x s 2 cap 4")),
        any_fault(&due(
            "charging",
            "A: settle x r 5 of 3, settle x r 5 of 3; B: maintain",
        )),
        any_fault(&due("charging", "A: maintain; B: maintain, read x")),
        any_fault(&due("", "A: extend x r 60000, read x; B: maintain")),
        // A counter that has just refused is looked at first, and a look expires nothing.
        any_fault(
            "first A: reserve x r 3 cap 4 for 100, add x 2 cap 4, sleep 200; A: add x 2 cap 4",
        ),
        any_fault(&open(
            "A: settle x r 2 of 3 token t, settle x r 2 of 3 token t; B: abandon x r",
        )),
        any_fault(&open(
            "A: settle x r 1 of 3; B: remove x, reserve x s 2 cap 4",
        )),
        any_fault("A: reserve x r 1 cap 1 + reserve y r 1 cap 1; B: reserve y s 1 cap 1"),
        any_fault(&open("A: rollback settle x r 2; B: settle x r 1 of 3")),
        any_fault("A: reserve x r 1 cap 2; A: reserve x s 1 cap 2; B: add x 1 cap 2"),
        any_fault("A: raise x 10 + add x 1 cap 11; B: raise x 10 + add x 1 cap 11, read x"),
        // An idle bucket is removed only while its time has passed.
        any_fault(
            "first A: raise x 5; A: require x max 10 + remove x; B: raise x 10 + add x 1 cap 11",
        ),
        any_fault("A: raise x 5; A: add x 1; B: set x 2"),
        with(
            2,
            &[LostReply, LateExecution, Crash],
            &open("A: settle x r 2 of 3, settle x r 2 of 3"),
        ),
    ]
}

fn cache() -> Vec<Case> {
    let warm = |scenario: &str| format!("first B: read x; {scenario}");
    vec![
        with(
            1,
            &[LostReply, Crash],
            &open(&warm("A: settle x r 2 of 3, settle x r 2 of 3; B: read x")),
        ),
        any_fault(&warm("A: reserve x r 3 cap 4; B: read x, read x")),
        any_fault(&due("charging", &warm("A: add x 2 cap 4; B: read x"))),
        large(&due(
            "charging",
            &warm("A: maintain, settle x r 2 of 3; B: read x"),
        )),
        any_fault(&warm("A: raise x 5; B: read x, read x")),
    ]
}

fn write_behind() -> Vec<Case> {
    vec![
        with(
            1,
            &[LostReply, LateExecution, Crash],
            &due("charging", "A: settle x r 4 of 3, read x; direct: maintain"),
        ),
        any_fault("A: record x 2, reserve x r 3 cap 4, read x"),
        any_fault(&open("A: settle x r 2 of 3, settle x r 2 of 3, read x")),
        any_fault("A: record x 2, raise x 3, record x 1, read x"),
    ]
}

/// Cap 8 is the least that leaves a process a spare unit after its first add.
fn escrow() -> Vec<Case> {
    let holding = |scenario: &str| format!("first A: add x 1 cap 8; {scenario}");
    let lending = |scenario: &str| format!("first A: add x 1 cap 40 + join y ann; {scenario}");
    vec![
        with(
            1,
            &[LostReply, Crash],
            &due("", "A: add x 2 cap 4; direct: extend x r 60000"),
        ),
        // A value that has just been loaded does not tell whether its held units are due.
        any_fault("first direct: reserve x r 4 cap 8 for 100, sleep 400; A: add x 5 cap 8"),
        large("A: add x 1 cap 1; direct: reserve x r 1 cap 1"),
        large(&due("charging", "A: add x 1 cap 4; direct: settle x r 2")),
        with(
            1,
            &[LostReply, Crash],
            &holding("A: add x 1 cap 8; direct: reserve x r 7 cap 8"),
        ),
        with(
            1,
            &[LostReply, Crash],
            &holding("A: reserve x r 7 cap 8, add x 1 cap 8"),
        ),
        with(
            0,
            &[],
            &holding("A: reserve x r 6 cap 8, settle x r 6 of 6; A: add x 2 cap 8"),
        ),
        with(
            1,
            &[LostReply],
            &lending("A: add x 1 cap 40 token t; direct: reserve x r 38 cap 40"),
        ),
        with(
            1,
            &[LostReply],
            &lending("A: add x 1 cap 40 + reserve x r 38 cap 40, add x 1 cap 40"),
        ),
        with(0, &[], &holding("A: raise x 8, add x 1 cap 8")),
    ]
}

//! Scenarios that are put together from an alphabet of calls.

use super::{
    Fault,
    catalog::{Case, Size, with},
    stack::Stack,
};

/// What generated scenarios are made of.
fn alphabet(stack: Stack) -> &'static [&'static str] {
    match stack {
        Stack::Sql | Stack::LockedSql | Stack::Cache => &[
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
            "renew",
            "reserve x r 1 cap 2 for 500 charging",
            "settle x r 2 of 1",
            "cancel x r",
            "raise x 2",
            "maintain",
        ],
        // `u` is in the partition of `x`. With two partitions, `y` is in the other.
        Stack::Redis(_) => &[
            "read x",
            "add x 1",
            "set x 1",
            "add x 1 cap 1 token t",
            "join x ann",
            "leave x ann",
            "add x 1 cap 2 + add u 1",
            "remove x",
            "add y 1",
            "read x y",
            "reserve x r 1 cap 2 for 500 charging",
            "settle x r 2 of 1",
            "cancel x r",
            "raise x 2",
            "maintain",
        ],
        Stack::WriteBehindOverRedis(..) => &[
            "read x",
            "record x 1",
            "record y 2",
            "add x 4 + add u 1",
            "join y ann",
            "add x 1 token t",
            "read x y",
            "flush",
            "close",
            "retire 1",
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
            "reserve x r 4 cap 8 for 500",
            "cancel x r of 4",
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
            "barrier",
        ],
    }
}

/// Every way for two processes to make three calls out of the alphabet's first `letters`.
pub fn all_of_three(stack: Stack, letters: usize) -> Vec<Case> {
    let (letters, mut cases) = (&alphabet(stack)[..letters], Vec::new());
    let (size_in_turn, size_at_once) = match stack {
        Stack::Sql | Stack::LockedSql | Stack::Redis(_) => (Size::Small, Size::Large),
        Stack::Escrow(_) => (Size::Huge, Size::Huge),
        Stack::WriteBehind(None) => (Size::Large, Size::Large),
        _ => (Size::Large, Size::Huge),
    };
    for (index, first) in letters.iter().enumerate() {
        for other in letters {
            let in_turn = letters.iter().map(|second| format!("A: {first}, {second}"));
            let at_once = letters[index..]
                .iter()
                .map(|it| format!("A: {first}; A: {it}"));
            let case = |a: String, size| Case {
                size,
                ..with(1, Fault::ALL, &format!("{a}; B: {other}"))
            };
            cases.extend(in_turn.map(|a| case(a, size_in_turn)));
            cases.extend(at_once.map(|a| case(a, size_at_once)));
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

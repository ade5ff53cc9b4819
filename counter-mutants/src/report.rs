//! The figures of a measurement, and every mutant that was not caught.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use crate::{
    record::{Ending, Record},
    sample::Mutant,
};

/// The percentage of the mutants that build which must be caught.
const GOAL: usize = 95;

/// A mutant that has no switch counts as one that builds and is not caught.
pub fn print(
    mutants: &[Mutant],
    all: usize,
    switched: &BTreeSet<u32>,
    record: &Record,
) -> ExitCode {
    let findings = record.findings();
    for (test, run) in &findings.baselines {
        if run.ending != Ending::Passed {
            println!("left out, as it does not pass with no mutant: {test}");
        }
    }
    let viable = mutants
        .iter()
        .filter(|it| record.refusal(it.id) != Some(true));
    let mut viable = Vec::from_iter(viable);
    viable.sort_by_key(|it| &it.name);
    let (mut by_program, mut timeouts) = (BTreeMap::<_, usize>::new(), 0);
    for Mutant { id, name, .. } in &viable {
        if let Some((test, ending)) = findings.catches.get(id) {
            *by_program.entry(test.split(' ').next()).or_default() += 1;
            timeouts += usize::from(*ending == Ending::TimedOut);
        } else if switched.contains(id) {
            let tried = findings.passed.get(id).map_or(0, BTreeSet::len);
            let reaching = findings.reaching(*id).count();
            println!("missed by {tried} of the {reaching} tests that reach it: {id} {name}");
        } else {
            println!("not tried, as no switch can choose it: {name}");
        }
    }
    for (program, count) in &by_program {
        println!("{count:4} caught by {}", program.unwrap_or_default());
    }
    let (caught, viable): (usize, _) = (by_program.values().sum(), viable.len());
    println!(
        "Of {all} mutants, {} were sampled and {viable} build. {caught} were caught ({:.1}%), {timeouts} of them by a timeout.",
        mutants.len(),
        100.0 * caught as f64 / viable as f64
    );
    ExitCode::from(u8::from(viable == 0 || 100 * caught < GOAL * viable))
}

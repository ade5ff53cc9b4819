//! A seeded sample of the mutants that cargo-mutants lists.

use std::{collections::BTreeMap, ops::Range, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::command::output;

/// One small bug: a stretch of a file, and the text that replaces it.
#[derive(Deserialize)]
pub struct Mutant {
    /// Its place and what it changes, as cargo-mutants words them.
    pub name: String,
    pub file: PathBuf,
    pub replacement: String,
    span: Span,
    /// Stays the same when lines move.
    #[serde(skip)]
    pub id: u32,
}

#[derive(Deserialize)]
struct Span {
    start: Place,
    end: Place,
}

/// Both count from 1, and the column counts characters.
#[derive(Deserialize)]
struct Place {
    line: usize,
    column: usize,
}

impl Mutant {
    pub fn bytes_in(&self, source: &str) -> Range<usize> {
        let offset = |place: &Place| {
            let lines = source.split_inclusive('\n').take(place.line - 1);
            let start: usize = lines.map(str::len).sum();
            let before = source[start..].chars().take(place.column - 1);
            start + before.map(char::len_utf8).sum::<usize>()
        };
        offset(&self.span.start)..offset(&self.span.end)
    }
}

/// The sample, and how many mutants there are. A larger sample of the same seed includes a smaller one.
pub fn take(size: usize, seed: u64) -> Result<(Vec<Mutant>, usize)> {
    let list = output(Command::new("cargo").args(["mutants", "--workspace", "--list", "--json"]))?;
    let mut mutants: Vec<Mutant> = serde_json::from_str(&list)?;
    mutants.retain_mut(treat_step_as_a_result);
    let mut repeats = BTreeMap::<String, u32>::new();
    for mutant in &mut mutants {
        let (_, change) = (mutant.name.split_once(": ")).context("a mutant has no description")?;
        let text = format!("{} {change}", mutant.file.display());
        let repeat = repeats.entry(text.clone()).or_default();
        *repeat += 1;
        mutant.id = crc32fast::hash(format!("{text} {repeat}").as_bytes());
    }
    mutants.sort_by_key(|it| fastrand::Rng::with_seed(seed << 32 | u64::from(it.id)).u64(..));
    let all = mutants.len();
    mutants.truncate(size);
    Ok((mutants, all))
}

/// cargo-mutants takes our alias `Step` for a container, and tries four ways to make one, none of which
/// builds. This makes one of them `Ok`, and drops the others.
fn treat_step_as_a_result(mutant: &mut Mutant) -> bool {
    if mutant.replacement.starts_with("Step::new(") && mutant.replacement != "Step::new()" {
        mutant.replacement = mutant.replacement.replacen("Step::new", "Ok", 1);
        mutant.name = mutant.name.replacen("with Step::new", "with Ok", 1);
    }
    !mutant.replacement.starts_with("Step::")
}

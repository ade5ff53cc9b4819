//! What a measurement has found so far. It is kept in a file, so that it can be stopped and resumed.

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{BufReader, Write},
    path::Path,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Passed,
    Failed,
    TimedOut,
}

/// A test's run with no mutant chosen.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub ending: Ending,
    pub seconds: f64,
    pub reached: BTreeSet<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// The compiler refused the mutant itself, or else only its switch.
    Refused {
        mutant: u32,
        is_its_fault: bool,
    },
    Baseline {
        test: String,
        run: Baseline,
    },
    Trial {
        mutant: u32,
        test: String,
        ending: Ending,
    },
}

#[derive(Default)]
pub struct Findings {
    refusals: BTreeMap<u32, bool>,
    pub baselines: BTreeMap<String, Baseline>,
    /// The tests that were added after some mutants had been tried.
    pub newcomers: BTreeSet<String>,
    pub passed: BTreeMap<u32, BTreeSet<String>>,
    pub catches: BTreeMap<u32, (String, Ending)>,
}

pub struct Record {
    file: File,
    findings: RefCell<Findings>,
}

impl Record {
    pub fn open(path: &Path, resumes: bool) -> Result<Self> {
        let file = (File::options().read(true).append(true).create(true)).open(path)?;
        if !resumes {
            file.set_len(0)?;
        }
        let mut findings = Findings::default();
        for entry in serde_json::Deserializer::from_reader(BufReader::new(&file)).into_iter() {
            findings.add(entry?);
        }
        let findings = findings.into();
        Ok(Self { file, findings })
    }

    pub fn add(&self, entry: Entry) -> Result<()> {
        (&self.file).write_all((serde_json::to_string(&entry)? + "\n").as_bytes())?;
        self.findings.borrow_mut().add(entry);
        Ok(())
    }

    /// Forgets what the tests that are gone have found.
    pub fn keep_only(&self, exists: impl Fn(&str) -> bool) {
        let mut findings = self.findings.borrow_mut();
        findings.baselines.retain(|test, _| exists(test));
        findings.catches.retain(|_, (test, _)| exists(test));
    }

    pub fn findings(&self) -> Ref<'_, Findings> {
        self.findings.borrow()
    }

    /// If the compiler has refused it: whether that was its own fault.
    pub fn refusal(&self, mutant: u32) -> Option<bool> {
        self.findings().refusals.get(&mutant).copied()
    }
}

impl Findings {
    fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Refused {
                mutant,
                is_its_fault,
            } => _ = self.refusals.insert(mutant, is_its_fault),
            Entry::Baseline { test, run } => {
                if !self.passed.is_empty() {
                    self.newcomers.insert(test.clone());
                }
                self.baselines.insert(test, run);
            }
            Entry::Trial {
                mutant,
                test,
                ending: Ending::Passed,
            } => _ = self.passed.entry(mutant).or_default().insert(test),
            Entry::Trial {
                mutant,
                test,
                ending,
            } => _ = self.catches.insert(mutant, (test, ending)),
        }
    }

    /// The sound tests that reach a mutant, with their seconds.
    pub fn reaching(&self, mutant: u32) -> impl Iterator<Item = (&String, f64)> {
        let reaches =
            move |run: &Baseline| run.ending == Ending::Passed && run.reached.contains(&mutant);
        let tests = self.baselines.iter().filter(move |(_, run)| reaches(run));
        tests.map(|(test, run)| (test, run.seconds))
    }

    pub fn has_passed(&self, mutant: u32, test: &str) -> bool {
        self.passed.get(&mutant).is_some_and(|it| it.contains(test))
    }
}

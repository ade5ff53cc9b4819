//! Runs tests, each in a process of its own: first to see what they reach, and then against mutants.

use std::{
    collections::BTreeMap,
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{
    command::output,
    record::{Baseline, Ending, Entry, Findings, Record},
    tree::Program,
};

/// A test that takes longer with no mutant is left out.
const LONGEST_TEST: Duration = Duration::from_secs(90);

pub struct Test<'a> {
    program: &'a Program,
    name: String,
}

/// By the program's and the test's name.
pub type Tests<'a> = BTreeMap<String, Test<'a>>;

pub fn list<'a>(programs: &'a [Program], skip: &[String]) -> Result<Tests<'a>> {
    let is_wanted = |name: &str| !skip.iter().any(|word| name.contains(word));
    let mut tests = Tests::new();
    for program in programs.iter().filter(|it| is_wanted(&it.name)) {
        let list = output(Command::new(&program.path).args(["--list", "--format", "terse"]))?;
        let names = list.lines().filter_map(|it| it.strip_suffix(": test"));
        for name in names.filter(|it| is_wanted(it)).map(String::from) {
            tests.insert(format!("{} {name}", program.name), Test { program, name });
        }
    }
    Ok(tests)
}

/// Ends a test together with whatever it has started.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

impl Test<'_> {
    async fn run(&self, (variable, value): (&str, &str), limit: Duration) -> Result<Ending> {
        let mut child = tokio::process::Command::new(&self.program.path)
            .args(["--include-ignored", "--exact", &self.name])
            .current_dir(&self.program.package)
            .env("CARGO_MANIFEST_DIR", &self.program.package)
            .env(variable, value)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = child.id().and_then(|it| Pid::from_raw(it.cast_signed()));
        let _group = Group(id.context("a test has no process id")?);
        Ok(match tokio::time::timeout(limit, child.wait()).await {
            Ok(status) => match status?.success() {
                true => Ending::Passed,
                false => Ending::Failed,
            },
            Err(_) => Ending::TimedOut,
        })
    }

    pub async fn baseline(&self) -> Result<Baseline> {
        let (file, start) = (tempfile::NamedTempFile::new()?, Instant::now());
        let path = file.path().to_string_lossy();
        let ending = (self.run(("COUNTER_MUTANTS_REACHED", &path), LONGEST_TEST)).await?;
        let reached = fs::read_to_string(&file)?;
        Ok(Baseline {
            ending,
            seconds: start.elapsed().as_secs_f64(),
            reached: reached.lines().map(str::parse).collect::<Result<_, _>>()?,
        })
    }

    /// A catch is a failure, a pass without the mutant, and another failure. So neither bad luck nor a
    /// server that has died is taken for one.
    async fn against(&self, mutant: u32, usual_seconds: f64) -> Result<Ending> {
        let limit = Duration::from_secs_f64(5.0 + 4.0 * usual_seconds);
        let run = async |id: u32| self.run(("COUNTER_MUTANT", &id.to_string()), limit).await;
        if run(mutant).await? == Ending::Passed || run(!mutant).await? != Ending::Passed {
            return Ok(Ending::Passed);
        }
        run(mutant).await
    }
}

/// Tries the tests that reach a mutant until one catches it, or those that passed add up to `patience`.
pub async fn hunt(
    mutant: u32,
    tests: &Tests<'_>,
    patience: Duration,
    record: &Record,
) -> Result<()> {
    let order = promising_first(mutant, &record.findings());
    let mut spent = 0.0;
    for (test, seconds) in order {
        if record.findings().catches.contains_key(&mutant) || spent > patience.as_secs_f64() {
            break;
        }
        if !record.findings().newcomers.contains(&test) {
            spent += seconds;
        }
        if !record.findings().has_passed(mutant, &test) {
            let ending = tests[&test].against(mutant, seconds).await?;
            record.add(Entry::Trial {
                mutant,
                test,
                ending,
            })?;
        }
    }
    Ok(())
}

/// Tests that were written for missed mutants come first. Then come quick ones, and those that have
/// caught other mutants. The shared suite has each case once for every stack, and so comes late.
fn promising_first(mutant: u32, findings: &Findings) -> Vec<(String, f64)> {
    let case = |test: &'_ str| test.rsplit("::").next().map(String::from);
    let mut copies = BTreeMap::<_, f64>::new();
    for (test, _) in findings.reaching(mutant) {
        *copies.entry(case(test)).or_default() += 1.0;
    }
    let mut ranked = Vec::from_iter(findings.reaching(mutant).map(|(test, seconds)| {
        let catches = findings.catches.values().filter(|it| it.0 == *test);
        let cost = seconds * copies[&case(test)].powi(2) / (1 + catches.count()) as f64;
        ((!findings.newcomers.contains(test), cost), test, seconds)
    }));
    ranked.sort_by(|(a, ..), (b, ..)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    Vec::from_iter(
        ranked
            .into_iter()
            .map(|(_, test, seconds)| (test.clone(), seconds)),
    )
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// How a test that is this shell script does against mutant 7.
    async fn trial(script: &str) -> Ending {
        let folder = tempfile::tempdir().unwrap();
        let program = Program {
            name: "script".into(),
            path: folder.path().join("test"),
            package: folder.path().into(),
        };
        fs::write(&program.path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&program.path, fs::Permissions::from_mode(0o700)).unwrap();
        let (program, name) = (&program, "any".into());
        Test { program, name }.against(7, 10.0).await.unwrap()
    }

    #[tokio::test]
    async fn only_a_failure_that_comes_and_goes_with_the_mutant_is_a_catch() {
        assert!(trial("[ $COUNTER_MUTANT != 7 ]").await == Ending::Failed);
        for script in ["true", "false", "[ -e ran ] || { touch ran; false; }"] {
            assert!(trial(script).await == Ending::Passed, "{script}");
        }
    }
}

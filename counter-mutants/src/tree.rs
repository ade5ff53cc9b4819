//! A copy of the project with the mutants woven in, and its test programs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::{
    command::output,
    record::{Entry, Record},
    sample::Mutant,
    weave::{Change, SWITCH, Strand, weave},
};

/// A built program with tests.
pub struct Program {
    /// Its source file, from the root of the project.
    pub name: String,
    pub path: PathBuf,
    pub package: PathBuf,
}

pub struct Built {
    pub programs: Vec<Program>,
    /// The mutants that have a switch in them.
    pub switched: BTreeSet<u32>,
}

/// The parts of cargo's JSON that matter here.
#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum Line {
    CompilerArtifact {
        manifest_path: PathBuf,
        target: Target,
        profile: Profile,
        executable: Option<PathBuf>,
    },
    CompilerMessage {
        message: Diagnostic,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Target {
    src_path: PathBuf,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

#[derive(Deserialize)]
struct Diagnostic {
    level: String,
    rendered: String,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct Span {
    file_name: PathBuf,
    byte_start: usize,
    byte_end: usize,
}

type Strands = BTreeMap<PathBuf, Vec<Strand>>;

/// Builds again and again, each time without the mutants that the compiler has refused.
pub fn build(
    folder: &Path,
    mutants: &[Mutant],
    cargo: &[String],
    record: &Record,
) -> Result<Built> {
    let root = folder.join("tree");
    loop {
        let wanted = Vec::from_iter(mutants.iter().filter(|it| record.refusal(it.id).is_none()));
        let strands = copy(&root, &wanted)?;
        eprintln!("building {} mutants", strands.values().flatten().count());
        let built = Command::new("cargo")
            .args(["test", "--no-run", "--message-format", "json"])
            .args(cargo)
            .env("CARGO_TARGET_DIR", folder.join("target"))
            .current_dir(&root)
            .output()?;
        let (mut programs, mut errors) = (Vec::new(), Vec::new());
        for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter() {
            match message? {
                Line::CompilerArtifact {
                    manifest_path,
                    target,
                    profile: Profile { test: true },
                    executable: Some(path),
                } => programs.push(Program {
                    name: target.src_path.strip_prefix(&root)?.display().to_string(),
                    path,
                    package: manifest_path.with_file_name(""),
                }),
                Line::CompilerMessage { message } if message.level == "error" => {
                    errors.push(message);
                }
                _ => {}
            }
        }
        if built.status.success() {
            // The copy keeps the files that the project has deleted.
            programs.retain(|it| Path::new(&it.name).exists());
            let switched = strands.values().flatten().map(|it| it.id).collect();
            return Ok(Built { programs, switched });
        }
        let refusals = BTreeMap::from_iter(errors.iter().filter_map(|it| blame(it, &strands)));
        if refusals.is_empty() {
            let errors = String::from_iter(errors.into_iter().map(|it| it.rendered));
            bail!("{errors}{}", String::from_utf8_lossy(&built.stderr));
        }
        for (mutant, is_its_fault) in refusals {
            record.add(Entry::Refused {
                mutant,
                is_its_fault,
            })?;
        }
    }
}

/// The mutant that an error is about, and whether that is in its changed copy rather than its switch.
fn blame(error: &Diagnostic, strands: &Strands) -> Option<(u32, bool)> {
    let innermost = |part: fn(&Strand) -> &Range<usize>| {
        let around = error.spans.iter().flat_map(|span| {
            let strands = strands.get(&span.file_name).into_iter().flatten();
            strands.filter(move |it| {
                part(it).start <= span.byte_start && span.byte_end <= part(it).end
            })
        });
        around.min_by_key(|it| part(it).len()).map(|it| it.id)
    };
    let in_a_copy = innermost(|it| &it.copy).map(|id| (id, true));
    in_a_copy.or_else(|| Some((innermost(|it| &it.whole)?, false)))
}

/// It writes only the files that differ, so that cargo builds no more than it must.
fn copy(root: &Path, mutants: &[&Mutant]) -> Result<Strands> {
    let files = output(Command::new("git").args(["ls-files", "-zco", "--exclude-standard"]))?;
    let crate_of = |file: &Path| PathBuf::from_iter(file.iter().take(1));
    let roots = BTreeSet::from_iter(
        mutants
            .iter()
            .map(|it| crate_of(&it.file).join("src/lib.rs")),
    );
    let mut strands = Strands::new();
    for file in files.split('\0').map(Path::new).filter(|it| it.is_file()) {
        let mut bytes = fs::read(file)?;
        let own = Vec::from_iter(mutants.iter().filter(|it| it.file == file));
        if !own.is_empty() {
            let source = String::from_utf8(bytes)?;
            let changes = own.iter().map(|it| Change {
                id: it.id,
                bytes: it.bytes_in(&source),
                replacement: &it.replacement,
            });
            let woven = weave(&source, &Vec::from_iter(changes))?;
            strands.insert(file.into(), woven.strands);
            bytes = woven.text.into_bytes();
        }
        if roots.contains(file) {
            bytes.extend(SWITCH.as_bytes());
        }
        let copy = root.join(file);
        if fs::read(&copy).ok().as_ref() != Some(&bytes) {
            fs::create_dir_all(copy.parent().context("a file has no folder")?)?;
            fs::write(copy, bytes)?;
        }
    }
    Ok(strands)
}

//! `counter-check history`: judges a recorded history.

use std::{error::Error, io, path::PathBuf, process::ExitCode, time::Duration};

use counter_check::history::{Check, Checker, History, Loss, Time, Verdict};
use counter_core::Key;
use serde_json::json;

use counter_core::protocol::duration;

use crate::output::{print, unless_pipe_closed};

/// Judges a recorded history: ours, or Jepsen's or Maelstrom's as EDN or JSON.
///
/// Exits with 0 if the check holds, 1 if it is violated, 2 if the input cannot be read, and 3 if
/// the budget runs out first.
#[derive(clap::Args)]
pub struct Args {
    /// The history. Several files of our own format, from one run, are merged.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to judge. Nothing else is.
    #[arg(long, value_enum, ignore_case = true, default_value = "linearizable")]
    check: Question,
    /// For `--check stale`: how long a write may take to show, such as 250ms.
    #[arg(long, value_name = "TIME", value_parser = duration::parse, required_if_eq("check", "stale"))]
    within: Option<Duration>,
    /// Let a crashed process lose these adds if it had not flushed them.
    #[arg(long, value_enum, value_name = "ADDS")]
    forgive: Option<Forgiven>,
    /// How many dead ends the search may explore [default: 5 million, and 10 for each call].
    #[arg(long, value_name = "STEPS")]
    budget: Option<u64>,
    /// Print the verdict, its witness and the figures as JSON.
    #[arg(long)]
    json: bool,
    /// Judge nothing, and print this key's adds and reads as Jepsen's EDN.
    #[arg(long, num_args = 2..=3, value_names = ["NAME", "ID", "PERIOD"])]
    #[arg(conflicts_with_all = ["check", "within", "forgive", "budget", "json"])]
    export_jepsen: Option<Vec<String>>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Question {
    /// Every call takes effect at one moment between its start and its end.
    Linearizable,
    /// Every read lies between the adds acknowledged before it and those begun before it ended.
    Bounds,
    /// As bounds, but a write may take `--within` to show.
    Stale,
    /// As bounds, but only a process's own writes have to show.
    OwnWrites,
    /// As final, but a crashed process's unflushed adds may be missing.
    CrashLoss,
    /// Every final read is the acknowledged adds plus some of the unknown ones.
    #[value(alias = "converged")]
    Final,
    /// No cap was passed.
    Caps,
    /// No member, token or other write was counted twice.
    CountedOnce,
    /// Whole batches explain the final reads of all keys together.
    NoTornBatch,
    /// The store applied a write and answered reads.
    Progress,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Forgiven {
    /// Adds with no bound and no token.
    Plain,
    /// Those, and capped adds under escrow.
    Capped,
}

pub fn run(args: &Args) -> Result<ExitCode, Box<dyn Error>> {
    let history = match &args.files[..] {
        [file] => History::read(file),
        files => History::read_all(files),
    }?;
    if let Some([name, id, period @ ..]) = args.export_jepsen.as_deref() {
        let key = Key::from_parts(name, &period.concat(), id)?;
        unless_pipe_closed(history.write_jepsen(&key, io::stdout().lock()))?;
        return Ok(ExitCode::SUCCESS);
    }

    let check = args.check(&history)?;
    let mut checker = Checker::new(&history).forgiving(match args.forgive {
        None => Loss::Nothing,
        Some(Forgiven::Plain) => Loss::PlainAdds,
        Some(Forgiven::Capped) => Loss::PlainAndCappedAdds,
    });
    if let Some(budget) = args.budget {
        checker = checker.budget(budget);
    }
    let verdict = checker.check(check);
    let report = match args.json {
        true => as_json(&checker, check, &verdict),
        false => as_text(&history, &checker, check, &verdict),
    };
    print(report)?;
    Ok(ExitCode::from(match verdict {
        Verdict::Holds => 0,
        Verdict::Violated(_) => 1,
        Verdict::Undecided(_) => 3,
    }))
}

impl Args {
    fn check(&self, history: &History) -> Result<Check, &'static str> {
        Ok(match (self.check, self.within) {
            (Question::Stale, _) if history.is_imported() => {
                return Err("a Jepsen history keeps only the order of events; try --check bounds");
            }
            (Question::Stale, within) => {
                let within = within.ok_or("--check stale needs --within")?;
                Check::Stale(within.as_nanos().try_into().unwrap_or(Time::MAX))
            }
            (_, Some(_)) => return Err("--within goes with --check stale"),
            (Question::Linearizable, _) => Check::Linearizable,
            (Question::Bounds, _) => Check::Bounds,
            (Question::OwnWrites, _) => Check::OwnWrites,
            (Question::CrashLoss, _) => Check::CrashLoss,
            (Question::Final, _) => Check::Converged,
            (Question::Caps, _) => Check::Caps,
            (Question::CountedOnce, _) => Check::CountedOnce,
            (Question::NoTornBatch, _) => Check::NoTornBatch,
            (Question::Progress, _) => Check::Progress,
        })
    }
}

fn as_text(history: &History, checker: &Checker, check: Check, verdict: &Verdict) -> String {
    let figures = checker.figures();
    let mut text = format!(
        "{}: {verdict}\n{} calls: {} answered, {} of unknown outcome.",
        check.name(),
        figures.calls,
        figures.answered,
        figures.unknown,
    );
    let needs_final = matches!(
        check,
        Check::Converged | Check::CrashLoss | Check::NoTornBatch
    );
    if needs_final && figures.keys_with_final_read == 0 {
        text += " There is no final read to judge.";
    }
    match verdict {
        Verdict::Violated(_) if history.is_imported() => text + " Times count events, from 0.",
        Verdict::Undecided(_) => text + " A larger --budget may decide it.",
        _ => text,
    }
}

fn as_json(checker: &Checker, check: Check, verdict: &Verdict) -> String {
    let witness = verdict.witness().map(|witness| {
        let calls = witness.calls().iter().map(|(id, call)| {
            json!({
                "call": id.index(),
                "process": call.process(),
                "start": call.start(),
                "end": call.end(),
                "request": call.request().to_string(),
                "response": call.response().to_string(),
            })
        });
        json!({ "summary": witness.summary(), "calls": Vec::from_iter(calls) })
    });
    json!({
        "check": check.name(),
        "verdict": verdict.name(),
        "witness": witness,
        "figures": checker.figures(),
    })
    .to_string()
}

//! `counter-check history`: judges a recorded history.

use std::{error::Error, io, path::PathBuf, process::ExitCode, time::Duration};

use counter_check::history::{Check, Checker, History, Loss, NothingToJudge, Time, Verdict};
use counter_core::Key;
use serde_json::json;

use counter_core::protocol::duration;

use crate::output::{print, unless_pipe_closed};

type Answer = Result<Verdict, NothingToJudge>;

/// Judges a recorded history: ours, or Jepsen's or Maelstrom's as EDN or JSON.
///
/// Exits with 0 if the check holds, 1 if it is violated, 2 if the input cannot be read, 3 if
/// the budget runs out first, and 4 if the history has nothing for the check to judge.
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
    /// For `--check progress`: the share of the writes, and of the reads, that must be answered
    /// [default: 10].
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100))]
    answered: Option<u8>,
    /// Let a crashed process lose these adds if it had not flushed them.
    #[arg(long, value_enum, value_name = "ADDS")]
    forgive: Option<Forgiven>,
    /// For `--check crash-loss` and `--forgive`: how long before its crash a process may have
    /// acknowledged an add that it loses.
    #[arg(long, default_value = "2s", value_name = "TIME", value_parser = duration::parse)]
    loses_at_most: Duration,
    /// How many dead ends the search may explore [default: 5 million, and 10 for each call].
    #[arg(long, value_name = "STEPS")]
    budget: Option<u64>,
    /// Print the verdict, its witness and the figures as JSON.
    #[arg(long)]
    json: bool,
    /// Judge nothing, and print this key's adds and reads as Jepsen's EDN.
    #[arg(long, num_args = 2..=3, value_names = ["NAME", "ID", "PERIOD"])]
    #[arg(conflicts_with_all = ["check", "within", "answered", "forgive", "loses_at_most", "budget", "json"])]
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
    /// As final, but a crashed process's latest unflushed adds may be missing.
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
    /// The store applied a write, and answered enough of the writes and the reads.
    Progress,
    /// No add was refused for a cap that the writes cannot have reached.
    Delivers,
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
    checker = checker.losing_at_most(nanoseconds(args.loses_at_most));
    if let Some(budget) = args.budget {
        checker = checker.budget(budget);
    }
    if let Some(percent) = args.answered {
        checker = checker.answering(percent);
    }
    let answer = checker.judge(check);
    let report = match args.json {
        true => as_json(&checker, check, &answer),
        false => as_text(&history, &checker, check, &answer),
    };
    print(report)?;
    Ok(ExitCode::from(match answer {
        Ok(Verdict::Holds) => 0,
        Ok(Verdict::Violated(_)) => 1,
        Ok(Verdict::Undecided(_)) => 3,
        Err(_) => 4,
    }))
}

impl Args {
    fn check(&self, history: &History) -> Result<Check, &'static str> {
        if self.answered.is_some() && !matches!(self.check, Question::Progress) {
            return Err("--answered goes with --check progress");
        }
        Ok(match (self.check, self.within) {
            (Question::Stale, _) if history.is_imported() => {
                return Err("a Jepsen history keeps only the order of events; try --check bounds");
            }
            (Question::Stale, within) => {
                Check::Stale(nanoseconds(within.ok_or("--check stale needs --within")?))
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
            (Question::Delivers, _) => Check::Delivers,
        })
    }
}

fn nanoseconds(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

fn as_text(history: &History, checker: &Checker, check: Check, answer: &Answer) -> String {
    let figures = checker.figures();
    let text = format!(
        "{}: {}\n{} calls: {} answered, {} of unknown outcome.",
        check.name(),
        answer
            .as_ref()
            .map_or_else(ToString::to_string, ToString::to_string),
        figures.calls,
        figures.answered,
        figures.unknown,
    );
    match answer {
        Ok(Verdict::Holds) => match (checker.keys_judged(check), figures.keys) {
            (judged, all) if judged < all => {
                format!("{text} Only {judged} of {all} keys had anything to judge.")
            }
            _ => text,
        },
        Ok(Verdict::Violated(_)) if history.is_imported() => text + " Times count events, from 0.",
        Ok(Verdict::Undecided(_)) => text + " A larger --budget may decide it.",
        _ => text,
    }
}

fn as_json(checker: &Checker, check: Check, answer: &Answer) -> String {
    let witness = answer.as_ref().ok().and_then(Verdict::witness);
    let witness = witness.map(|witness| {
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
        "verdict": answer.as_ref().map_or("nothing-to-judge", Verdict::name),
        "reason": answer.as_ref().err().map(NothingToJudge::reason),
        "keys_judged": checker.keys_judged(check),
        "witness": witness,
        "figures": checker.figures(),
    })
    .to_string()
}

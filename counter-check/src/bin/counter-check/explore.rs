//! `counter-check explore`: the model checker.

use std::{error::Error, process::ExitCode};

use counter_check::explore::{Depth, Fault, Scenario, Schedule, Search, Subject, Survey};
use serde_json::json;

use crate::output::{print, progress_bar};

/// Runs the shipped protocol code through every schedule and fault within bounds. Needs no server.
///
/// Exits with 0 if every shipped store keeps its promise and every recipe is caught, 1 if not,
/// 2 on a usage error, and 3 if nothing was found but a search reached its limit of states. With
/// --replay, exits with 1 if the schedule breaks a promise.
#[derive(clap::Args)]
pub struct Args {
    /// Which stores or recipes, such as sql,cache,redis,recipe-a [default: all].
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    subject: Vec<Subject>,
    /// How far to go.
    #[arg(long, value_enum, ignore_case = true, default_value = "standard")]
    // Clap waives their need of a scenario once an option that excludes one is given.
    #[arg(conflicts_with_all = ["faults", "pauses", "only", "states", "replay"])]
    depth: Level,
    /// Seeds the random search.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Search this scenario instead of the built-in ones: 'A: add x 1, read x; B: add x 1 cap 1'.
    #[arg(long, requires = "subject", conflicts_with = "depth")]
    scenario: Option<Scenario>,
    /// The most faults in one schedule of the scenario.
    #[arg(long, requires = "scenario", default_value_t = 1, value_name = "N")]
    faults: usize,
    /// How often time may pass in the scenario although a call could start.
    #[arg(long, requires = "scenario", default_value_t = 1, value_name = "N")]
    pauses: usize,
    /// The kinds of fault for the scenario, such as crash,lost-reply [default: all].
    #[arg(
        long,
        requires = "scenario",
        value_delimiter = ',',
        value_name = "KINDS"
    )]
    only: Vec<Fault>,
    /// After this many states, random search takes over.
    #[arg(
        long,
        requires = "scenario",
        default_value_t = 5_000_000,
        value_name = "N"
    )]
    states: usize,
    /// Tell this one schedule of the scenario, step by step.
    #[arg(long, requires = "scenario", value_name = "SCHEDULE")]
    replay: Option<Schedule>,
    /// Also tell how each check fails where it was not promised.
    #[arg(long, conflicts_with = "json")]
    stories: bool,
    /// Print the report as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    /// One scenario for each store, and every recipe.
    Quick,
    /// About a minute in a release build.
    Standard,
    /// More scenarios, and two faults in most chosen ones.
    Deep,
}

pub fn run(args: &Args) -> Result<ExitCode, Box<dyn Error>> {
    if let Some(scenario) = &args.scenario {
        args.subject.iter().try_for_each(|it| it.admits(scenario))?;
    }
    let survey = match (&args.scenario, &args.replay, &args.subject[..]) {
        (Some(scenario), Some(schedule), &[subject]) => {
            return replay(subject, scenario, schedule, args.json);
        }
        (_, Some(_), _) => return Err("--replay takes one subject".into()),
        (Some(scenario), None, subjects) => {
            let kinds = if args.only.is_empty() {
                Fault::ALL
            } else {
                &args.only
            };
            let search = |&subject| {
                let search = Search::new(subject, scenario.clone()).only(kinds);
                let search = search.faults(args.faults).pauses(args.pauses);
                search.most_states(args.states)
            };
            Survey::of(subjects.iter().map(search), args.seed)
        }
        (None, None, []) => Survey::new(&Subject::all(), args.depth.into(), args.seed)?,
        (None, None, subjects) => Survey::new(subjects, args.depth.into(), args.seed)?,
    };
    let bar = progress_bar("searches");
    let report = survey.run(|done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    for found in report.counterexamples().iter().filter(|_| args.stories) {
        print(format_args!("{found}\n"))?;
    }
    match args.json {
        true => print(report.to_json())?,
        false => print(&report)?,
    }
    Ok(ExitCode::from(match (report.fails(), report.finished()) {
        (false, true) => 0,
        (false, false) => 3,
        (true, _) => 1,
    }))
}

fn replay(
    subject: Subject,
    scenario: &Scenario,
    schedule: &Schedule,
    as_json: bool,
) -> Result<ExitCode, Box<dyn Error>> {
    let replay = schedule.replay(subject, scenario)?;
    let violations = replay.violations.iter();
    if as_json {
        let violations = Vec::from_iter(violations.map(|it| {
            let check = it.check.name();
            json!({ "check": check, "breaks_promise": it.breaks_promise, "summary": it.summary })
        }));
        print(json!({ "story": replay.story, "violations": violations }))?;
    } else {
        for (number, line) in (1..).zip(&replay.story) {
            print(format_args!("{number:4}. {line}"))?;
        }
        for it in violations {
            let verdict = if it.breaks_promise { "BROKEN" } else { "fails" };
            print(format_args!(
                "{verdict} {}: {}",
                it.check.name(),
                it.summary
            ))?;
        }
    }
    let is_broken = replay.violations.iter().any(|it| it.breaks_promise);
    Ok(ExitCode::from(u8::from(is_broken)))
}

impl From<Level> for Depth {
    fn from(level: Level) -> Self {
        match level {
            Level::Quick => Self::Quick,
            Level::Standard => Self::Standard,
            Level::Deep => Self::Deep,
        }
    }
}

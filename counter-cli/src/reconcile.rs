//! `counter reconcile`.

use anyhow::Result;
use counter_store::{Recount, Verdict};
use serde_json::json;

use crate::{
    arguments::Reconcile,
    output::{Columns, Output, Report},
    stderr,
    store::Store,
};

/// Stderr names this many of the counters that were left alone; `--json` names them all.
const NAMED: u64 = 100;

pub async fn run(store: &Store, options: Reconcile, output: &mut Output) -> Result<Report> {
    let mut recount = Recount::of_selection(&options.counters.selection()?, options.query);
    for (is_given, apply) in [
        (options.zero_absent, Recount::zero_absent as fn(_) -> _),
        (options.members, Recount::members),
        (options.dry_run, Recount::dry_run),
        (options.all_time, Recount::all_time),
    ] {
        recount = if is_given { apply(recount) } else { recount };
    }
    let (mut printed, mut left_alone) = (Ok(()), 0);
    let mut print = |verdict| {
        let (key, code, why) = match verdict {
            Verdict::Corrected(correction) => {
                let mut amounts = Columns::default()
                    .and("before", correction.before())
                    .and("after", correction.after());
                if options.members {
                    amounts = (amounts.and("members_added", correction.members_added()))
                        .and("members_removed", correction.members_removed());
                }
                let id = Columns::default().and("id", correction.key().id());
                return id.then(amounts).print(output);
            }
            Verdict::Absent { key, .. } => (
                key,
                "absent",
                "the query gives no row for it; --zero-absent sets it to 0".to_owned(),
            ),
            Verdict::Busy { key } => (
                key,
                "busy",
                "it is being written outside its rows' transactions".to_owned(),
            ),
            Verdict::BelowMembers {
                key,
                true_value,
                members,
            } => (
                key,
                "below_members",
                format!(
                    "the query gives {true_value}, which is less than the number of its members, \
                     {members}; a recount with --members sets both right"
                ),
            ),
            _ => return Ok(()),
        };
        left_alone += 1;
        if left_alone <= NAMED {
            stderr::say(format_args!("left {key} alone, as {why}"));
        }
        output.only_json(json!({"id": key.id(), "left_alone": code}))
    };
    // A reader that has gone must not stop the corrections halfway.
    let visit = |verdict| printed = print(verdict).and(std::mem::replace(&mut printed, Ok(())));
    store.sql()?.audit(&recount, visit).await?;
    if left_alone > NAMED {
        stderr::say(format_args!(
            "left {left_alone} counters alone in all; --json names each"
        ));
    }
    Ok(printed.map(|()| Report::default())?)
}

//! `counter writers`.

use anyhow::{Result, ensure};
use counter_store::{Counters, Key, Retirement, settle::WriterId};
use serde_json::{Value, json};

use crate::{
    arguments::WriterAction,
    output::{Output, Report},
};

pub async fn run(
    counters: &Counters,
    action: Option<WriterAction>,
    output: &mut Output,
) -> Result<Report> {
    let writers = counters.writers().await?;
    let Some(WriterAction::Retire { id, release }) = action else {
        for writer in writers {
            let (id, silence) = (writer.id().get(), writer.silence().as_secs());
            let holds = writer.holds();
            let json = || json!({"id": id, "silent_seconds": silence, "holds": as_json(holds)});
            output.line(format_args!("{id}\t{silence}{}", as_lines(holds)), json)?;
        }
        return Ok(Report::default());
    };
    let id = WriterId::new(id);
    ensure!(
        writers.iter().any(|writer| writer.id() == id),
        "there is no writer {id}, or it has been retired; `counter writers` lists them"
    );
    let (how, word) = match release {
        true => (Retirement::Release, "released"),
        false => (Retirement::Charge, "charged"),
    };
    let holds = counters.retire_writer(id, how).await?;
    let units = (holds.iter()).fold(0_i64, |sum, (_, units)| sum.saturating_add(*units));
    let risk = match release && units > 0 {
        true => "; each cap can be overspent by as many as were held on it",
        false => "",
    };
    Ok(Report::new(
        format!("{word} {units} units{risk}{}", as_lines(&holds)),
        json!({"id": id.get(), word: units, "holds": as_json(&holds)}),
    ))
}

fn as_lines(holds: &[(Key, i64)]) -> String {
    let line = |(key, units): &(Key, i64)| format!("\n\t{key}\t{units}");
    holds.iter().map(line).collect()
}

fn as_json(holds: &[(Key, i64)]) -> Value {
    let hold = |(key, units): &(Key, i64)| json!({"name": key.name(), "period": key.period(), "id": key.id(), "units": units});
    holds.iter().map(hold).collect()
}

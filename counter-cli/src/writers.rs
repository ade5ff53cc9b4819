//! `counter writers`.

use std::io;

use anyhow::{Result, ensure};
use counter_store::{Counters, Liveness, Origin, Retirement, Writer, WriterId};
use serde_json::{Value, json};

use crate::{
    arguments::WriterAction,
    output::{Output, Report, indented, keyed, plain},
};

pub async fn run(
    counters: &Counters,
    action: Option<WriterAction>,
    output: &mut Output,
) -> Result<Report> {
    let writers = counters.writers().await?;
    let Some(WriterAction::Retire { id, release }) = action else {
        writers
            .iter()
            .try_for_each(|writer| print(writer, output))?;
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
        format!("{word} {units} units{risk}{}", indented(&holds)),
        json!({"id": id.get(), word: units, "holds": keyed("units", &holds)}),
    ))
}

fn print(writer: &Writer, output: &mut Output) -> io::Result<()> {
    let origin = writer.origin();
    let state = match writer.liveness() {
        Liveness::Alive => "alive",
        Liveness::Dead => "dead",
        _ => "unknown",
    };
    let columns = [
        ("id", json!(writer.id().get())),
        ("silent_seconds", json!(writer.silence().as_secs())),
        ("host", json!(origin.map(Origin::host))),
        ("process", json!(origin.map(Origin::process))),
        ("journal", json!(origin.and_then(Origin::journal))),
        ("state", json!(state)),
    ];
    let text = columns.each_ref().map(|(_, value)| plain(value)).join("\t");
    let holds = ("holds", keyed("units", writer.holds()));
    let json = || Value::from_iter(columns.iter().chain([&holds]).cloned());
    output.line(text + &indented(writer.holds()), json)
}

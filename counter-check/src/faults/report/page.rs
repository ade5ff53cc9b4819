//! The report as one page that loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    columns::{COLUMNS, milliseconds, short_row},
    plot,
    summary::Report,
};
use crate::faults::{analysis::Verdicts, judged::Judged};

pub fn page(report: &Report) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "counter-store fault report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Counters under faults" }
                p #conclusion { (report.conclusion()) }
                @for run in &report.skipped { p { "Skipped: " (run) } }
                h2 { "Matrix" }
                p {
                    "Each cell names the strongest rung that the run reached, with nothing forgiven: "
                    "linearizable, within bounds, stale by at most the declared time, exact in the end (final), "
                    "or short only by a crashed process's latest adds (crash-loss). "
                    span.kept { "Blue" } " kept its promise; " span.broken { "red" }
                    " did not. Recipes are the usual hand-written counters."
                }
                (matrix(&report.cells))
                h2 { "Figures" }
                (figures(&report.cells))
                h2 { "Runs" }
                @for run in &report.cells { (section(run)) }
                h2 { "Settings and versions" }
                dl {
                    dt { "seed" } dd #seed { (report.seed) }
                    @for (name, value) in report.settings.iter().chain(&report.versions) {
                        dt { (name) } dd { (value) }
                    }
                }
            }
        }
    }
}

fn class(run: &Verdicts) -> &'static str {
    if run.passes() && run.broken().is_empty() {
        "kept"
    } else {
        "broken"
    }
}

fn best_rung(run: &Verdicts) -> &'static str {
    let holds = |name| {
        run.rungs
            .iter()
            .any(|it| it.check == name && it.verdict == "holds")
    };
    // Staleness and bounds say nothing of counts that go missing at the very end.
    let mut rungs = ["linearizable", "bounds", "stale", "final"].into_iter();
    let best = rungs.find(|&rung| holds(rung) && holds("final"));
    best.unwrap_or(if holds("crash-loss") {
        "crash-loss"
    } else {
        "none"
    })
}

fn matrix(runs: &[Verdicts]) -> Markup {
    let mut faults = Vec::from_iter(runs.iter().map(|run| run.fault));
    faults.sort_by_key(|fault| *fault as u8);
    faults.dedup();
    let rows = runs.chunk_by(|a, b| (&a.subject, a.database) == (&b.subject, b.database));
    html! {
        .wide { table #matrix {
            tr { th { "subject" } th { "database" } @for fault in &faults { th { (fault.name()) } } }
            @for row in rows {
                tr {
                    th { (row[0].subject) }
                    th { (row[0].database.name()) }
                    @for fault in &faults {
                        @if let Some(run) = row.iter().find(|run| run.fault == *fault) {
                            td class=(class(run)) title=(run.result()) {
                                a href={ "#" (run.run) } {
                                    (best_rung(run))
                                    @if class(run) == "broken" { " ✗" }
                                }
                            }
                        } @else { td {} }
                    }
                }
            }
        } }
    }
}

fn figures(runs: &[Verdicts]) -> Markup {
    html! {
        .wide { table #figures {
            tr { @for name in COLUMNS.iter().filter_map(|it| it.1) { th { (name) } } }
            @for run in runs { tr { @for text in short_row(run) { td { (text) } } } }
        } }
    }
}

fn section(run: &Verdicts) -> Markup {
    let (series, lag) = (&run.series, run.staleness_ns);
    let plot = |title, lines, label| plot::lines(title, lines, label, series.end, &run.strikes);
    let is_promised = |rung: &Judged| {
        (run.promises.iter()).any(|it| it.check == rung.check && it.summary == rung.summary)
    };
    let values = [
        ("acknowledged", &series.acknowledged),
        ("lowest read", &series.lowest_read),
    ];
    let (staleness, latency) = ([("worst", &series.staleness)], [("p99", &series.latency)]);
    html! {
        section id=(run.run) {
            h3 { (run.run) " " span class=(class(run)) { (run.result()) } }
            p {
                (run.figures.calls) " calls and " (run.faults_fired) " faults, shaded below. "
                "Staleness: median " (milliseconds(lag.p50)) " ms, p99 " (milliseconds(lag.p99))
                " ms, worst " (milliseconds(lag.max)) " ms."
            }
            .plots {
                (plot("Value of the hottest key", &values, |value| value.to_string()))
                (plot("Staleness, ms", &staleness, milliseconds))
                (plot("Latency, ms", &latency, milliseconds))
            }
            @for promise in &run.promises { (violation(promise, "promised")) }
            @for rung in run.rungs.iter().filter(|it| !is_promised(it)) {
                (violation(rung, "not promised"))
            }
        }
    }
}

fn violation(judged: &Judged, standing: &str) -> Markup {
    html! {
        @if let Some(summary) = &judged.summary {
            details.violation open[standing == "promised"] {
                summary { b { (judged.check) } " (" (standing) "): " (summary) }
                (plot::timeline(&judged.timeline))
            }
        }
    }
}

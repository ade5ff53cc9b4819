//! One run's line of a table.

use crate::{faults::analysis::Verdicts, history::Time};

/// Each column's name in CSV, and its shorter one on a terminal, if it is shown there.
pub const COLUMNS: [(&str, Option<&str>); 25] = [
    ("subject", Some("subject")),
    ("database", Some("database")),
    ("fault", Some("fault")),
    ("promise", Some("promise")),
    ("faults_fired", Some("fired")),
    ("linearizable", Some("lin")),
    ("bounds", Some("bounds")),
    ("stale", Some("stale")),
    ("crash_loss", Some("crash")),
    ("final", Some("final")),
    ("lost", Some("lost")),
    ("doubled", Some("doubled")),
    ("overspent", Some("over")),
    ("undelivered", Some("under")),
    ("calls", None),
    ("answered_percent", Some("answered%")),
    ("staleness_p50_ms", None),
    ("staleness_p99_ms", None),
    ("staleness_max_ms", Some("lag ms")),
    ("recovery_max_ms", Some("recovery ms")),
    ("latency_p50_ms", Some("p50 ms")),
    ("latency_p99_ms", Some("p99 ms")),
    ("cache_hits", None),
    ("stalled_percent", None),
    ("resumed_percent", None),
];

pub fn milliseconds(time: Time) -> String {
    match time as f64 / 1e6 {
        long @ 100.0.. => format!("{long:.0}"),
        short if time == 0 || short >= 1.0 => format!("{short:.1}"),
        tiny => format!("{tiny:.3}"),
    }
}

/// One text for each of the [`COLUMNS`].
pub fn row(run: &Verdicts) -> Vec<String> {
    let (figures, lag, latency) = (run.figures, run.staleness_ns, run.latency_ns);
    let mut row = vec![
        run.subject.clone(),
        run.database.name().into(),
        run.fault.name(),
    ];
    row.extend([run.result().into(), run.faults_fired.to_string()]);
    row.extend(run.rungs.iter().map(|rung| rung.verdict.into()));
    let units = [
        figures.lost,
        figures.doubled,
        figures.overspent,
        run.undelivered,
    ];
    row.extend(units.map(|units| units.to_string()));
    let answered = 100.0 * figures.answered as f64 / figures.calls.max(1) as f64;
    row.extend([figures.calls.to_string(), format!("{answered:.1}")]);
    let times = [
        lag.p50,
        lag.p99,
        lag.max,
        run.recovery_ns.max,
        latency.p50,
        latency.p99,
    ];
    row.extend(times.map(milliseconds));
    row.push(run.cache_hits.to_string());
    row.push(run.stalled_percent.to_string());
    row.push(
        run.resumed_percent
            .map(|it| it.to_string())
            .unwrap_or_default(),
    );
    row
}

/// The part of a [`row`] that a terminal shows.
pub fn short_row(run: &Verdicts) -> impl Iterator<Item = String> {
    let shown = row(run).into_iter().zip(COLUMNS);
    shown.filter_map(|(text, (_, short))| short.map(|_| text))
}

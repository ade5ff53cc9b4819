//! Small plots, as inline SVG.

use maud::{Markup, html};

use super::columns::milliseconds;
use crate::{
    faults::{analysis::Line, judged::Span, schedule::Strike},
    history::Time,
};

const LEFT: f64 = 48.0;
const WIDTH: f64 = 300.0;
const TOP: f64 = 8.0;
const HEIGHT: f64 = 100.0;

fn share(part: u64, whole: u64, length: f64) -> f64 {
    (part.min(whole) as f64 / whole.max(1) as f64 * length * 10.0).round() / 10.0
}

pub fn lines(
    title: &str,
    lines: &[(&str, &Line)],
    label: fn(u64) -> String,
    end: Time,
    strikes: &[Strike],
) -> Markup {
    let highest = lines.iter().flat_map(|(_, line)| line.values()).max();
    let highest = highest.copied().unwrap_or(0);
    let x = |time| LEFT + share(time, end, WIDTH);
    let point = |(&time, &value)| {
        format!(
            "{:.1},{:.1}",
            x(time),
            TOP + HEIGHT - share(value, highest, HEIGHT)
        )
    };
    html! {
        figure {
            figcaption {
                (title) ":"
                @for (number, (name, _)) in lines.iter().enumerate() {
                    " " span class={ "line" (number) } { (name) }
                }
            }
            svg viewBox="0 0 360 128" role="img" aria-label=(title) {
                @for strike in strikes.iter().filter(|strike| strike.fired) {
                    @let width = share(strike.end - strike.start, end, WIDTH).max(1.5);
                    rect.fault x=(x(strike.start)) y=(TOP) width=(width) height=(HEIGHT) {}
                }
                path.axis d={ "M" (LEFT) " " (TOP) "v" (HEIGHT) "h" (WIDTH) } {}
                text.end x=(LEFT - 4.0) y=(TOP + 8.0) { (label(highest)) }
                text.end x=(LEFT - 4.0) y=(TOP + HEIGHT) { "0" }
                text.end x=(LEFT + WIDTH) y=(TOP + HEIGHT + 14.0) { (format!("{:.1} s", end as f64 / 1e9)) }
                @for (number, (_, line)) in lines.iter().enumerate() {
                    polyline class={ "line" (number) } points=(Vec::from_iter(line.iter().map(point)).join(" ")) {}
                }
            }
        }
    }
}

/// A bar for each call of a witness. One that never ended runs to the edge.
pub fn timeline(spans: &[Span]) -> Markup {
    let first = spans.iter().map(|span| span.start).min().unwrap_or(0);
    let last = spans
        .iter()
        .map(|it| it.end.unwrap_or(it.start))
        .max()
        .unwrap_or(0);
    let x = |time: Time| share(time - first, last - first, WIDTH);
    html! {
        .wide { table.timeline {
            @for span in spans {
                tr {
                    td { "process " (span.process) }
                    td { "+" (milliseconds(span.start - first)) " ms" }
                    td { svg width="304" height="12" {
                        @let width = (x(span.end.unwrap_or(last)) - x(span.start)).max(3.0);
                        rect.call.unknown[span.end.is_none()] x=(x(span.start)) width=(width) height="12" {}
                    } }
                    td { (span.text) }
                }
            }
        } }
    }
}

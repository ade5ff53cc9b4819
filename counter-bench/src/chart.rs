//! The comparison as an SVG bar chart on a logarithmic scale.

use maud::html;

use crate::comparison::Row;

const LINE: usize = 20;
const TOP: usize = 44;

/// Where a ratio lies, from 0.1 to 1,000.
fn x(ratio: f64) -> f64 {
    (290.0 + 130.0 * ratio.clamp(0.1, 1_000.0).log10()).round()
}

/// Shows the cases that have a target.
pub fn chart(rows: &[Row]) -> String {
    let rows = Vec::from_iter(rows.iter().filter_map(|row| Some((row, row.target?))));
    let bottom = TOP + LINE * rows.len();
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 740 " (bottom + 24) } font-family="sans-serif" font-size="12" {
            rect width="100%" height="100%" fill="#fff" {}
            text x="8" y="20" font-size="14" { "Our rate over the baseline's. A tick marks the target; orange misses it." }
            @for ratio in [0.1, 1.0, 10.0, 100.0, 1_000.0] {
                path d={ "M" (x(ratio)) " " (TOP - 8) "V" (bottom) } stroke="#ccd" {}
                text x=(x(ratio)) y=(bottom + 16) text-anchor="middle" { (ratio) "×" }
            }
            @for (index, (row, target)) in rows.iter().enumerate() {
                @let (y, from, to) = (TOP + LINE * index, x(row.ratio.min(1.0)), x(row.ratio.max(1.0)));
                text x="8" y=(y + 11) { (row.case) }
                rect x=(from) y=(y) width=(to - from) height="14" fill=(if row.ratio < *target { "#e08a3c" } else { "#3b7fc4" }) {}
                path d={ "M" (x(*target)) " " (y - 1) "v16" } stroke="#111" stroke-width="2" {}
                text x=(to.max(x(*target)) + 6.0) y=(y + 11) { (format!("{:.2}", row.ratio)) }
            }
        }
    };
    svg.into_string() + "\n"
}

//! Stretches of time that do not count against a store's bounds.

use std::ops::Range;

use super::{call::Time, track::NEVER};

/// Disjoint and in order, each with the excused time that came before it.
#[derive(Clone, Debug, Default)]
pub struct Excused(Vec<(Range<Time>, Time)>);

impl Excused {
    pub fn new(spans: impl IntoIterator<Item = Range<Time>>) -> Self {
        let mut spans = Vec::from_iter(spans.into_iter().filter(|it| !it.is_empty()));
        spans.sort_by_key(|it| it.start);
        let mut merged: Vec<(Range<Time>, Time)> = Vec::new();
        for span in spans {
            match merged.last_mut() {
                Some((last, _)) if span.start <= last.end => last.end = last.end.max(span.end),
                last => {
                    let before = last.map_or(0, |(last, before)| *before + last.end - last.start);
                    merged.push((span, before));
                }
            }
        }
        Self(merged)
    }

    /// The time on a clock that stands still while it is excused.
    fn clock(&self, time: Time) -> Time {
        let begun = &self.0[..self.0.partition_point(|(span, _)| span.start <= time)];
        let excused =
            |(span, before): &(Range<Time>, Time)| before + time.min(span.end) - span.start;
        time - begun.last().map_or(0, excused)
    }

    /// How much of this stretch counts.
    pub fn counted(&self, stretch: Range<Time>) -> Time {
        (self.clock(stretch.end)).saturating_sub(self.clock(stretch.start))
    }

    /// How far back from `time` one must go for `lag` to have counted.
    pub fn stretched(&self, time: Time, lag: Time) -> Time {
        let Some(then) = self.clock(time).checked_sub(lag) else {
            return NEVER;
        };
        let earlier = (self.0).partition_point(|(span, before)| span.start - before < then);
        let excused = |(span, before): &(Range<Time>, Time)| before + span.end - span.start;
        time - then - self.0[..earlier].last().map_or(0, excused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_counting_each_tick() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let spans = Vec::from_iter((0..seed % 6).map(|_| {
                let start = random.u64(..30);
                start..start + random.u64(..8)
            }));
            let excused = Excused::new(spans.clone());
            let counted = |ticks: Range<Time>| {
                let counts = |tick: &Time| !spans.iter().any(|it| it.contains(tick));
                ticks.filter(counts).count() as Time
            };
            for (time, lag) in (0..40).flat_map(|time| (0..12).map(move |lag| (time, lag))) {
                assert_eq!(
                    excused.counted(lag..time),
                    counted(lag..time),
                    "seed {seed}"
                );
                let back = (0..=time).rfind(|back| counted(time - back..time) == lag);
                let found = excused.stretched(time, lag);
                assert_eq!(found, back.unwrap_or(NEVER), "seed {seed}, {time}, {lag}");
            }
        }
    }
}

//! Measures us and a baseline in turn.

use std::time::Duration;

use anyhow::{Result, ensure};
use counter_store::Counters;
use futures_util::{FutureExt, future::LocalBoxFuture};
use serde::Serialize;

use crate::{
    bench::Bench,
    load::{Operation, Tally, spin},
};

type Run = dyn for<'a> Fn(&'a Bench) -> LocalBoxFuture<'a, Result<Rounds>>;

/// One line of the comparison.
pub struct Case {
    pub name: String,
    baseline: &'static str,
    target: Option<f64>,
    run: Box<Run>,
}

impl Case {
    /// `target` is the least ratio that we aim for. `run` checks both sides' final totals.
    pub fn new(
        name: impl Into<String>,
        baseline: &'static str,
        target: impl Into<Option<f64>>,
        run: impl AsyncFn(&Bench) -> Result<Rounds> + Clone + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            baseline,
            target: target.into(),
            run: Box::new(move |bench| {
                let run = run.clone();
                async move { run(bench).await }.boxed_local()
            }),
        }
    }

    pub async fn measure(&self, bench: &Bench) -> Result<Row> {
        let rounds = (self.run)(bench).await?;
        let ratios = rounds.sorted(|ours, baseline| ours / baseline);
        Ok(Row {
            case: self.name.clone(),
            ratio: rounds.ratio(),
            lowest_ratio: ratios[0],
            highest_ratio: ratios[ratios.len() - 1],
            target: self.target,
            ours_per_second: median(&rounds.sorted(|ours, _| ours)),
            baseline_per_second: median(&rounds.sorted(|_, baseline| baseline)),
            baseline: self.baseline.to_owned(),
        })
    }
}

/// A case's result. A ratio above 1 means that we are faster.
#[derive(Debug, Serialize)]
pub struct Row {
    pub case: String,
    /// The median over the rounds.
    pub ratio: f64,
    pub lowest_ratio: f64,
    pub highest_ratio: f64,
    pub target: Option<f64>,
    pub ours_per_second: f64,
    pub baseline_per_second: f64,
    pub baseline: String,
}

/// The rates of each round, and all that each side did, the warm-up included.
#[derive(Debug, Default)]
pub struct Rounds {
    rates: Vec<(f64, f64)>,
    pub our_operations: u64,
    pub baseline_operations: u64,
}

impl Rounds {
    /// The median ratio.
    pub fn ratio(&self) -> f64 {
        median(&self.sorted(|ours, baseline| ours / baseline))
    }

    /// Fails unless each side stored as many units as it had operations.
    pub fn check_totals(self, ours: i64, baseline: i64) -> Result<Self> {
        for (side, stored, done) in [
            ("we", ours, self.our_operations),
            ("the baseline", baseline, self.baseline_operations),
        ] {
            ensure!(
                u64::try_from(stored) == Ok(done),
                "{side} stored {stored} for {done} operations"
            );
        }
        Ok(self)
    }

    fn sorted(&self, figure: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let mut figures = Vec::from_iter(self.rates.iter().map(|&(a, b)| figure(a, b)));
        figures.sort_by(f64::total_cmp);
        figures
    }
}

fn median(sorted: &[f64]) -> f64 {
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

/// Runs a warm-up and then the rounds. Each side is given the time that it should take, and they
/// take turns at going first, so that a drift of the machine favours neither.
pub async fn alternate(
    bench: &Bench,
    mut ours: impl AsyncFnMut(Duration) -> Result<Tally>,
    mut baseline: impl AsyncFnMut(Duration) -> Result<Tally>,
) -> Result<Rounds> {
    let mut rounds = Rounds::default();
    for round in 0..=bench.rounds {
        let warm_up = round == 0;
        let time = bench.round_time / if warm_up { 4 } else { 1 };
        let (our_tally, their_tally) = if round % 2 == 0 {
            (ours(time).await?, baseline(time).await?)
        } else {
            let theirs = baseline(time).await?;
            (ours(time).await?, theirs)
        };
        rounds.our_operations += our_tally.operations;
        rounds.baseline_operations += their_tally.operations;
        if !warm_up {
            rounds.rates.push((our_tally.rate(), their_tally.rate()));
        }
    }
    Ok(rounds)
}

/// For write-behind. Our turns are long enough to span timed flushes, and what is left is flushed
/// before the baseline's turn, so as not to slow that.
pub async fn on_threads(
    bench: &Bench,
    threads: usize,
    counters: &Counters,
    ours: &impl Operation,
    baseline: &impl Operation,
) -> Result<Rounds> {
    let ours = async |time| {
        let tally = spin(threads, 4 * time, ours).await?;
        Ok(counters.flush().await.map(|()| tally)?)
    };
    alternate(bench, ours, async |time| {
        spin(threads, time, baseline).await
    })
    .await
}

pub async fn worse_of_one_and_two_threads(
    bench: &Bench,
    counters: &Counters,
    ours: &impl Operation,
    baseline: &impl Operation,
) -> Result<Rounds> {
    let one = on_threads(bench, 1, counters, ours, baseline).await?;
    let two = on_threads(bench, 2, counters, ours, baseline).await?;
    eprintln!("  one thread {:.2}, two {:.2}", one.ratio(), two.ratio());
    Ok(Rounds {
        our_operations: one.our_operations + two.our_operations,
        baseline_operations: one.baseline_operations + two.baseline_operations,
        rates: if one.ratio() < two.ratio() { one } else { two }.rates,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_ratio_is_the_median_and_a_wrong_total_fails() {
        let bench = Bench::new(3, Duration::from_secs(1)).unwrap();
        let mut ours = [1_000, 90, 20, 30].into_iter();
        let tally = |operations| {
            let elapsed = Duration::from_secs(1);
            Ok(Tally {
                operations,
                elapsed,
            })
        };
        let ours = async |_| tally(ours.next().unwrap());
        let rounds = alternate(&bench, ours, async |_| tally(10)).await.unwrap();
        assert_eq!(rounds.ratio(), 3.0);
        let rounds = rounds.check_totals(1_140, 40).unwrap();
        let error = rounds.check_totals(1_139, 40).unwrap_err();
        assert_eq!(error.to_string(), "we stored 1139 for 1140 operations");
    }
}

//! Random sequences of calls, with every answer compared with the model's.

mod dated;
pub(super) mod names;
pub(super) mod steps;

use counter_core::Result;
use proptest::{collection::vec, prelude::*};

use self::{names::Names, steps::Step};
use super::{
    fixture::{Fixture, in_step},
    mirror::{Call, Mirror},
    search::{Story, search},
    texts::FAMILIES,
};

const SEQUENCES: u64 = 16;
const MOST_STEPS: usize = 60;

/// Batches, records and reads.
pub async fn random_batches_match_the_model(fixture: &Fixture) -> Result<()> {
    match_the_model(fixture, steps::without_scans()).await
}

/// The same, between lists, tops and purges.
pub async fn random_scans_match_the_model(fixture: &Fixture) -> Result<()> {
    match_the_model(fixture, steps::with_scans()).await
}

/// The same, between erasures of members and merges of counters.
pub async fn random_ids_match_the_model(fixture: &Fixture) -> Result<()> {
    match_the_model(fixture, steps::with_ids()).await
}

/// The same, with reservations, some of which expire.
pub async fn random_reservations_match_the_model(fixture: &Fixture) -> Result<()> {
    match_the_model(fixture, steps::with_reservations()).await
}

/// Writes to the calendar's periods, between sums, counts of members and purges of old periods.
pub async fn random_ranges_match_the_model(fixture: &Fixture) -> Result<()> {
    match_the_model(fixture, dated::with_ranges().prop_map(Step::Dated)).await
}

/// The same writes, between rounds of feeds, some of which are not acknowledged.
pub async fn random_feeds_match_the_model(fixture: &Fixture) -> Result<()> {
    match_the_model(fixture, dated::with_feeds().prop_map(Step::Dated)).await
}

async fn match_the_model(fixture: &Fixture, step: impl Strategy<Value = Step>) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let processes = in_step(&processes);
    let steps = vec((0..processes.len(), step), 0..=MOST_STEPS);
    let sequence = (steps, 0..FAMILIES.len());
    search(SEQUENCES, sequence, async |(steps, family), run| {
        let mut names = Names::new(run, family, processes[0].partitions());
        let mut calls: Vec<_> = (steps.iter())
            .map(|(process, step)| (*process, names.call(step)))
            .collect();
        calls.extend([(0, Call::Flush), (0, Call::Read(names.all_keys()))]);
        let (mut mirror, mut story) = (Mirror::default(), Story::default());
        for (process, call) in calls {
            story.tell(format!("process {process}: {call:?}"));
            let verdict = mirror.check(&processes[process], &call).await;
            verdict.map_err(|failure| story.ending_in(&failure))?;
        }
        Ok(())
    })
    .await;
    Ok(())
}

//! A client with at most one flaw in its ranges or feeds.

use std::{
    collections::BTreeMap,
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use counter_check::suite::{Subject, Wrapper, share, wrapped};
use counter_core::{
    Action, Batch, Consumer, ConsumerStatus, Counters, Key, Outcome, Ranges, Reading, Result, Span,
    Total, VisitTotals, async_trait,
    feed::{ConsumerRow, Feeds, LeaseStep, Offer, Offered},
};
use counter_memory::VolatileStore;

use self::Flaw::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Sound,
    RecordsOneByOne,
    KeepsRemovedCounters,
    SumsDailyUniques,
    MergesDailyTops,
    ComparesLabelsAsText,
    SaturatesSums,
    IgnoresTheVisitor,
    HidesRemovals,
    AcknowledgesAtOnce,
    NeverAcknowledges,
    DropsLateAcknowledgements,
    LooksAtEveryPeriod,
    SkipsAKeyAfterAWindow,
    ForgetsWhereItStopped,
    SharesLeases,
    KeepsDeletedConsumers,
}

pub async fn subject(flaw: Flaw) -> Subject {
    let (shared, last_offer) = (Counters::new(VolatileStore::new()), Arc::default());
    let turn = Arc::default();
    Subject::new(move |_| {
        std::future::ready(Ok(wrapped(Client {
            flaw,
            database: share(&shared),
            last_offer: Arc::clone(&last_offer),
            turn: Arc::clone(&turn),
        })))
    })
}

struct Client {
    flaw: Flaw,
    database: Counters,
    last_offer: Arc<AtomicU64>,
    /// Batches go one at a time. Four in step would tear an event of four days into a whole sum.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Client {
    fn stored(&self) -> Result<&dyn Feeds> {
        self.database.store().records()?.feeds()
    }

    fn owner(&self, owner: u64) -> u64 {
        if self.flaw == SharesLeases { 1 } else { owner }
    }
}

#[async_trait]
impl Wrapper for Client {
    fn inner(&self) -> &Counters {
        &self.database
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        let (_turn, mut changed) = (self.turn.lock().await, Batch::new());
        for it in batch.operations() {
            changed = match (self.flaw, it.action()) {
                (KeepsRemovedCounters, Action::Remove) => changed.set(it.key(), 0),
                (RecordsOneByOne, &Action::Add { delta, .. }) => {
                    self.database.add(it.key(), delta).await?;
                    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                    changed.require(it.key(), ..)
                }
                (_, action) => changed.then(it.key(), action.clone()),
            };
        }
        self.database.apply(changed).await
    }

    fn ranges(&self) -> Result<&dyn Ranges> {
        Ok(self)
    }

    fn feeds(&self) -> Result<&dyn Feeds> {
        Ok(self)
    }
}

#[async_trait]
impl Ranges for Client {
    async fn names(&self) -> Result<Vec<String>> {
        self.database.names().await
    }

    async fn totals(&self, span: &Span, top: Option<usize>, visit: VisitTotals<'_>) -> Result<()> {
        let (ranges, (name, periods, _)) =
            (self.database.store().records()?.ranges()?, span.parts());
        match self.flaw {
            ComparesLabelsAsText => {
                let mut between = self.database.periods(name).await?;
                between.retain(|it| periods.first() <= Some(it) && Some(it) <= periods.last());
                ranges.totals(&Span::new(name, &between), top, visit).await
            }
            MergesDailyTops | SaturatesSums => {
                let mut sums = BTreeMap::<String, i64>::new();
                let mut add = |it: Total| {
                    let sum = sums.entry(it.id().into()).or_default();
                    *sum = sum.saturating_add(it.value());
                    Ok(())
                };
                for period in periods {
                    let day = Span::new(name, slice::from_ref(period));
                    ranges.totals(&day, top, &mut add).await?;
                }
                let mut first = sums.into_iter().take(top.unwrap_or(usize::MAX));
                first.try_for_each(|(id, sum)| visit(Total::new(id, sum.into())?))
            }
            IgnoresTheVisitor => {
                let mut go_on = |total| visit(total).or(Ok(()));
                ranges.totals(span, top, &mut go_on).await
            }
            _ => ranges.totals(span, top, visit).await,
        }
    }

    async fn distinct(&self, span: &Span, id: &str) -> Result<u64> {
        let ((name, periods, _), mut sum) = (span.parts(), 0);
        let at_once = match self.flaw {
            SumsDailyUniques => 1,
            _ => usize::MAX,
        };
        for part in periods.chunks(at_once) {
            sum += self.database.distinct(&Key::new(name, id)?, part).await?;
        }
        Ok(sum)
    }
}

#[async_trait]
impl Feeds for Client {
    async fn lease(
        &self,
        consumer: &Consumer,
        owner: u64,
        step: LeaseStep,
    ) -> Result<Option<ConsumerRow>> {
        let step = match (self.flaw, step) {
            (ForgetsWhereItStopped, LeaseStep::Release { .. }) => {
                LeaseStep::Release { is_at_end: true }
            }
            _ => step,
        };
        self.stored()?
            .lease(consumer, self.owner(owner), step)
            .await
    }

    async fn offer(&self, consumer: &Consumer, offer: &Offer) -> Result<Offered> {
        let mut offer = offer.clone();
        offer.owner = self.owner(offer.owner);
        offer.stretch.is_one_period &= self.flaw != LooksAtEveryPeriod;
        if self.flaw == SkipsAKeyAfterAWindow
            && let Ok(id) = offer.stretch.after.parse::<u32>()
        {
            offer.stretch.after = format!("{:04}", id + 1);
        }
        let mut offered = self.stored()?.offer(consumer, &offer).await?;
        if !offered.changes.is_empty() {
            self.last_offer.store(offer.number, SeqCst);
        }
        if self.flaw == AcknowledgesAtOnce {
            self.acknowledge(consumer, offer.number, &offered.changes)
                .await?;
        }
        if self.flaw == HidesRemovals {
            offered.changes.retain(|(_, reading)| reading.exists());
        }
        Ok(offered)
    }

    async fn acknowledge(
        &self,
        consumer: &Consumer,
        number: u64,
        changes: &[(Key, Reading)],
    ) -> Result<()> {
        match self.flaw {
            NeverAcknowledges => Ok(()),
            DropsLateAcknowledgements if number != self.last_offer.load(SeqCst) => Ok(()),
            _ => self.stored()?.acknowledge(consumer, number, changes).await,
        }
    }

    async fn list_consumers(&self) -> Result<Vec<ConsumerStatus>> {
        self.database.consumers().await
    }

    async fn delete_consumer(&self, consumer: &Consumer, owner: u64) -> Result<()> {
        let (feeds, owner) = (self.stored()?, self.owner(owner));
        if self.flaw == KeepsDeletedConsumers {
            let release = LeaseStep::Release { is_at_end: true };
            return feeds.lease(consumer, owner, release).await.map(drop);
        }
        feeds.delete_consumer(consumer, owner).await
    }
}

//! A client with at most one flaw in its reservations, raises, pages or ids.

use std::time::Duration;

use counter_check::suite::{Subject, Wrapper, share, wrapped};
use counter_core::{
    Action, Batch, Counters, Durability, Entry, Freshness, Guarantee, Key, Merged, OnExpiry,
    OpenReservation, Order, Outcome, Reason, ReservationStep::*, Result, Scan, async_trait,
};
use counter_memory::VolatileStore;

use self::Flaw::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Sound,
    RaisesBySetting,
    ReadsThenRaises,
    IgnoresReservations,
    ChecksThenReserves,
    CommitsTwice,
    CommitsTheEstimate,
    TrustsTheHint,
    ForgetsAnEarlyCancel,
    RemoveCancels,
    NeverExpires,
    NeverCharges,
    IgnoresAbandon,
    HidesLateness,
    HidesCharges,
    CommitsAfterALostReply,
    SkipsACountersLastReservations,
    SkipsTiesOnTheNextPage,
    ErasesInEveryName,
    MovesMembersTwice,
    TakesAnIdForAPrefix,
}

pub async fn subject(flaw: Flaw) -> Subject {
    let shared = Counters::new(VolatileStore::new());
    Subject::new(move |process| {
        let database = process.link(share(&shared));
        std::future::ready(Ok(wrapped(Client { flaw, database })))
    })
}

struct Client {
    flaw: Flaw,
    database: Counters,
}

impl Client {
    /// Appends what this client makes of one action.
    async fn translate(&self, mut batch: Batch, key: &Key, mut action: Action) -> Result<Batch> {
        let read_slowly = async || {
            let reading = self.database.read(key).await;
            tokio::time::sleep(Duration::from_millis(1)).await;
            reading
        };
        let open = async || self.database.reservations_page(None, None, 1_000).await;
        let nothing = |batch: Batch| Ok(batch.require(key, ..));
        match (self.flaw, &mut action) {
            (RaisesBySetting, Action::Raise { at_least }) => return Ok(batch.set(key, *at_least)),
            (ReadsThenRaises, Action::Raise { at_least }) => {
                return Ok(batch.set(key, read_slowly().await?.value().max(*at_least)));
            }
            (RemoveCancels, Action::Remove) => {
                for it in open().await?.iter().filter(|it| it.key() == key) {
                    batch = batch.cancel(key, it.id());
                }
            }
            (flaw, Action::Reservation { id, step }) => match (flaw, step) {
                (IgnoresReservations, _) | (IgnoresAbandon, Abandon) => return nothing(batch),
                (ChecksThenReserves, Reserve { amount, cap, .. }) => {
                    let found = read_slowly().await?;
                    if found.value() + found.held() + *amount <= *cap {
                        *cap = i64::MAX;
                    }
                }
                (CommitsTheEstimate, Commit { actual, .. }) => *actual = None,
                (TrustsTheHint, Commit { actual, reserved }) => *actual = actual.or(*reserved),
                (ForgetsAnEarlyCancel, Cancel { .. })
                    if open().await?.iter().all(|it| it.id() != id) =>
                {
                    return nothing(batch);
                }
                (NeverExpires, Reserve { ttl, .. }) => *ttl += Duration::from_secs(3_600),
                (NeverCharges, Reserve { on_expiry, .. }) => *on_expiry = OnExpiry::Release,
                _ => {}
            },
            _ => {}
        }
        Ok(batch.then(key, action))
    }

    async fn add_the_costs(&self, batch: &Batch) -> Result<()> {
        for operation in batch.operations() {
            if let Action::Reservation {
                step: Commit { actual, .. },
                ..
            } = operation.action()
            {
                self.database
                    .add(operation.key(), actual.unwrap_or(1))
                    .await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Wrapper for Client {
    fn inner(&self) -> &Counters {
        &self.database
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        let mut sent = (batch.token_text().into_iter()).fold(Batch::new(), Batch::token);
        for it in batch.operations() {
            sent = self.translate(sent, it.key(), it.action().clone()).await?;
        }
        let answer = self.database.apply(sent).await;
        let is_repeat = matches!(&answer, Ok(it) if it.reason() == Some(Reason::AlreadyCommitted));
        let is_lost =
            matches!(&answer, Err(it) if it.kind() == counter_core::ErrorKind::OutcomeUnknown);
        match self.flaw {
            CommitsTwice if is_repeat => self.add_the_costs(&batch).await.and(answer),
            CommitsAfterALostReply if is_lost => self.add_the_costs(&batch).await.and(answer),
            HidesLateness => Ok(answer?.with_late(false)),
            _ => answer,
        }
    }

    /// The database outlives the suite's crashes.
    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Linearizable, Durability::Durable)
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let mut order = scan.order().clone();
        if let (
            SkipsTiesOnTheNextPage,
            Order::ValueDescending {
                after: Some((_, id)),
            },
        ) = (self.flaw, &mut order)
        {
            *id = char::MAX.to_string();
        }
        let scan = Scan::new(scan.selection(), order, scan.limit())?;
        self.database.store().scanner()?.scan(&scan).await
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        mut after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>> {
        if self.flaw == SkipsACountersLastReservations {
            after = after.map(|(key, _)| (key, "\u{10ffff}"));
        }
        self.database
            .store()
            .records()?
            .list_reservations(name, after, limit)
            .await
    }

    async fn entries(&self, keys: &[Key]) -> Result<Vec<Entry>> {
        let mut keys = keys.to_vec();
        if self.flaw == TakesAnIdForAPrefix {
            for key in keys.clone() {
                keys.push(Key::from_parts(
                    key.name(),
                    key.parts().1,
                    &format!("{}0", key.id()),
                )?);
            }
        }
        let entries = self.database.store().records()?.entries(&keys).await?;
        let shown = |it: Entry| match self.flaw {
            HidesCharges => it.clone().with_units(it.held(), 0),
            _ => it,
        };
        Ok(entries.into_iter().map(shown).collect())
    }

    async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64> {
        self.database
            .erase_member(member, name.filter(|_| self.flaw != ErasesInEveryName))
            .await
    }

    async fn merge(&self, from: &Key, to: &Key) -> Result<Merged> {
        let values = self.database.get_many(&[from.clone(), to.clone()]).await?;
        let merged = self.database.store().records()?.merge(from, to).await?;
        if self.flaw == MovesMembersTwice && merged == Merged::Done {
            self.database
                .set(to, values[0].saturating_add(values[1]))
                .await?;
        }
        Ok(merged)
    }
}

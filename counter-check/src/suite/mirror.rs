//! Makes each call on a store and on the model, and compares the answers.

use std::{collections::HashMap, slice, time::Duration};

use counter_core::{
    Batch, Counters, ErrorKind, Key, OpenReservation, Outcome, Reading, Scan, Selection,
};

use super::{
    fixture::{MOMENT, failure, in_parts, is_buffered, let_a_moment_pass},
    model::{Model, use_without_versions, without_version, without_versions},
    over_time,
    verdict::{Verdict, answered, same, unless_invalid},
};

#[derive(Clone, Debug)]
pub(super) enum Call {
    Apply(Batch),
    Record(Key, i64),
    Read(Vec<Key>),
    Refresh(Vec<Key>),
    Scan(Scan),
    Purge(Selection),
    Maintain,
    Flush,
    Barrier,
    TokenUse(String),
    Entry(Key),
    /// Brings a reservation's deadline forward, and has maintenance expire it.
    Expire(Key, String),
    /// Lists the open reservations of a name, in pages of this size.
    Reservations(String, usize),
    /// Of a name, and an id.
    ShowId(String, String),
    /// In a name, a member.
    Erase(String, String),
    Merge(Key, Key),
    OverTime(over_time::Call),
}

#[derive(Default)]
pub(super) struct Mirror {
    model: Model,
    latest: HashMap<Key, Reading>,
    first_outcomes: HashMap<String, Outcome>,
}

impl Mirror {
    /// Panics if the answers differ.
    pub async fn expect(&mut self, store: &Counters, call: Call) {
        if let Err(difference) = self.check(store, &call).await {
            panic!("{call:?}\n{difference}");
        }
    }

    pub async fn check(&mut self, store: &Counters, call: &Call) -> Verdict {
        // These see committed values.
        if is_buffered(store)
            && matches!(
                call,
                Call::Scan(_) | Call::Purge(_) | Call::Entry(_) | Call::Merge(..)
            )
        {
            answered(store.flush().await)?;
        }
        let backend = store.store();
        match call {
            Call::Apply(batch) => self.apply(store, batch).await,
            Call::Record(key, delta) => self.record(store, key, *delta).await,
            Call::Read(keys) => self.compare(store, keys, &answered(backend.read(keys).await)?),
            Call::Refresh(keys) => {
                self.compare(store, keys, &answered(backend.refresh(keys).await)?)
            }
            Call::Scan(scan) => same(
                answered(answered(backend.scanner())?.scan(scan).await)?,
                self.model.scan(scan),
            ),
            Call::Purge(it) => same(answered(store.purge(it).await)?, self.model.purge(it)),
            Call::Maintain => answered(store.maintain().await).map(drop),
            Call::Flush => answered(store.flush().await),
            Call::Barrier => answered(store.barrier().await),
            Call::TokenUse(token) => match store.token_use(token).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
                first => same(
                    answered(first)?.as_ref().map(use_without_versions),
                    self.model
                        .token_use(token)
                        .as_ref()
                        .map(use_without_versions),
                ),
            },
            Call::Entry(key) => same(answered(store.entry(key).await)?, self.model.entry(key)),
            Call::Expire(key, id) => self.expire(store, key, id).await,
            Call::Reservations(name, page) => self.list_reservations(store, name, *page).await,
            Call::ShowId(name, id) => same(
                answered(store.show_id(id, Some(name)).await)?,
                self.model.show_id(name, id),
            ),
            Call::Erase(name, member) => same(
                answered(store.erase_member(member, Some(name)).await)?,
                self.model.erase_member(name, member),
            ),
            Call::OverTime(call) => over_time::check(&mut self.model, store, call).await,
            Call::Merge(from, to) => {
                let merged = answered(backend.records())?.merge(from, to).await;
                if store.partitions().of(from) != store.partitions().of(to) {
                    return same(failure(merged), Some(ErrorKind::Unsupported));
                }
                same(unless_invalid(merged)?, self.model.merge(from, to))?;
                let keys = [from.clone(), to.clone()];
                self.compare(store, &keys, &answered(backend.refresh(&keys).await)?)
            }
        }
    }

    async fn expire(&mut self, store: &Counters, key: &Key, id: &str) -> Verdict {
        let before = self.model.read(key).held();
        self.apply(store, &Batch::new().extend(key, id, MOMENT))
            .await?;
        drop(self.model.apply(&Batch::new().abandon(key, id)));
        if self.model.read(key).held() == before {
            return Ok(());
        }
        let_a_moment_pass().await;
        answered(store.maintain().await)?;
        // Maintenance goes round any cache.
        let keys = slice::from_ref(key);
        self.compare(store, keys, &answered(store.store().refresh(keys).await)?)
    }

    async fn list_reservations(&self, store: &Counters, name: &str, page: usize) -> Verdict {
        let timeless = |it: &OpenReservation| {
            OpenReservation::new(
                it.key().clone(),
                it.id().into(),
                it.amount(),
                it.on_expiry(),
                Duration::ZERO,
            )
        };
        let (expected, mut after) = (self.model.open_reservations(name), None);
        for expected in expected.chunks(page).chain([&[][..]]) {
            let mut listed = answered(
                store
                    .reservations_page(Some(name), after.as_ref(), page)
                    .await,
            )?;
            same(&Vec::from_iter(listed.iter().map(timeless))[..], expected)?;
            after = listed.pop();
        }
        Ok(())
    }

    /// A batch across partitions must be refused, and then goes in parts.
    async fn apply(&mut self, store: &Counters, batch: &Batch) -> Verdict {
        if batch.validate().is_err() || store.partitions().of_batch(batch).is_ok() {
            return self.apply_whole(store, batch).await;
        }
        let refused = failure(store.apply(batch.clone()).await);
        same(refused, Some(ErrorKind::Unsupported))?;
        for part in in_parts(store, batch) {
            self.apply_whole(store, &part).await?;
        }
        Ok(())
    }

    async fn apply_whole(&mut self, store: &Counters, batch: &Batch) -> Verdict {
        let outcome = unless_invalid(store.apply(batch.clone()).await)?;
        let expected = self.model.apply(batch);
        same(outcome.as_ref().map(without_versions), expected)?;
        let Some(outcome) = outcome.filter(|_| !is_buffered(store)) else {
            return Ok(());
        };
        if let Some(token) = batch.token_text() {
            let first = self.first_outcomes.entry(token.to_owned());
            let first = first.or_insert_with(|| outcome.clone());
            if outcome.is_replay() {
                return same(outcome.readings(), first.readings());
            }
        }
        let mut readings = outcome.readings().iter();
        readings.try_for_each(|(key, reading)| self.follow_version(key, *reading))
    }

    async fn record(&mut self, store: &Counters, key: &Key, delta: i64) -> Verdict {
        let expected = self.model.apply(&Batch::new().add(key, delta)).map(drop);
        // A buffer learns of such an overflow only when it flushes, which has a case of its own.
        if expected.is_none() && is_buffered(store) {
            return Ok(());
        }
        same(unless_invalid(store.record(key, delta).await)?, expected)
    }

    fn compare(&mut self, store: &Counters, keys: &[Key], readings: &[Reading]) -> Verdict {
        same(readings.len(), keys.len())?;
        for (key, &reading) in keys.iter().zip(readings) {
            same((key, without_version(reading)), (key, self.model.read(key)))?;
            if !is_buffered(store) {
                self.follow_version(key, reading)?;
            }
        }
        Ok(())
    }

    fn follow_version(&mut self, key: &Key, now: Reading) -> Verdict {
        let before = self.latest.insert(key.clone(), now).unwrap_or(now);
        let changed = without_version(before) != without_version(now);
        if now.version() < before.version() || (changed && now.version() == before.version()) {
            return Err(format!(
                "the version of {key} did not grow from {before:?} to {now:?}"
            ));
        }
        Ok(())
    }
}

//! Gives the numbers in a step their texts.

use counter_core::{Action, Batch, Key, Order, Partitions, Period, Scan, Selection};

use super::steps::{Act, Slot, Step, TEXTS, Text};
use crate::suite::{mirror::Call, texts::FAMILIES};

/// The texts of the name and the period.
const SCOPES: [(Text, Option<Text>); super::steps::SCOPES] =
    [(0, None), (1, None), (0, Some(0)), (0, Some(1))];

/// Turns the steps of one run into calls, on keys and tokens that no other run has.
pub struct Names {
    run: usize,
    texts: [&'static str; TEXTS],
    with_tokens: Vec<Batch>,
    partitions: Partitions,
}

impl Names {
    pub fn new(run: usize, family: usize, partitions: Partitions) -> Self {
        Self {
            run,
            partitions,
            texts: FAMILIES[family],
            with_tokens: Vec::new(),
        }
    }

    pub fn all_keys(&self) -> Vec<Key> {
        let slots =
            (0..SCOPES.len()).flat_map(|scope| (0..TEXTS).map(move |id| Slot { scope, id }));
        slots.map(|slot| self.key(slot)).collect()
    }

    pub fn call(&mut self, step: &Step) -> Call {
        let keys = |slots: &[Slot]| slots.iter().map(|&slot| self.key(slot)).collect();
        let scan = |selection, order, limit| {
            Call::Scan(Scan::new(&selection, order, limit).expect("the suite's scans are valid"))
        };
        match *step {
            Step::Record(slot, delta) => Call::Record(self.key(slot), delta),
            Step::Read(ref slots) => Call::Read(keys(slots)),
            Step::Refresh(ref slots) => Call::Refresh(keys(slots)),
            Step::Apply(ref operations, token) => Call::Apply(self.batch(operations, token)),
            Step::Repeat(back) => {
                let earlier = self.with_tokens.iter().rev().cycle().nth(back);
                Call::Apply(earlier.cloned().unwrap_or_default())
            }
            Step::Dated(ref step) => step.call(&format!("{}/", self.run), self.texts),
            Step::Flush => Call::Flush,
            Step::Barrier => Call::Barrier,
            Step::TokenUse(token) => {
                Call::TokenUse(self.token(token, self.partitions.of_id(self.texts[0])))
            }
            Step::Maintain => Call::Maintain,
            Step::List(scope, prefix, after, limit) => {
                let after = self.text_or_empty(after).to_owned();
                scan(self.selection(scope, prefix), Order::Id { after }, limit)
            }
            Step::Top(scope, prefix, after, limit) => scan(
                self.selection(scope, prefix),
                Order::ValueDescending {
                    after: after.map(|(value, id)| (value, self.texts[id].into())),
                },
                limit,
            ),
            Step::Purge(scope, prefix) => Call::Purge(self.selection(scope, prefix)),
            Step::Entry(slot) => Call::Entry(self.key(slot)),
            Step::Expire(slot, id) => Call::Expire(self.key(slot), self.texts[id].into()),
            Step::Reservations(name, page) => Call::Reservations(self.own(name), page),
            Step::ShowId(name, id) => Call::ShowId(self.own(name), self.texts[id].into()),
            Step::Erase(name, member) => Call::Erase(self.own(name), self.texts[member].into()),
            Step::Merge(from, to) if self.key(from) == self.key(to) => Call::Entry(self.key(to)),
            Step::Merge(from, to) => Call::Merge(self.key(from), self.key(to)),
        }
    }

    /// It keeps to the partition of its first key, and each partition has tokens of its own.
    fn batch(&mut self, operations: &[(Slot, Act)], token: Option<Text>) -> Batch {
        let mut batch = Batch::new();
        let partition = |it: &(Slot, Act)| self.partitions.of(&self.key(it.0));
        let home = operations.first().map_or(0, partition);
        for (slot, act) in operations.iter().filter(|it| partition(it) == home) {
            let key = self.key(*slot);
            batch = match *act {
                Act::Plain(ref action) => batch.then(&key, action.clone()),
                Act::Join(who, None) => batch.join(&key, self.texts[who]),
                Act::Join(who, Some(cap)) => batch.join_capped(&key, self.texts[who], cap),
                Act::Reservation(id, step) => batch.then(
                    &key,
                    Action::Reservation {
                        id: self.texts[id].into(),
                        step,
                    },
                ),
                Act::Leave(who) => batch.leave(&key, self.texts[who]),
            };
        }
        if let Some(token) = token {
            batch = batch.token(self.token(token, home));
            self.with_tokens.push(batch.clone());
        }
        batch
    }

    fn token(&self, text: Text, partition: u16) -> String {
        format!("{partition}/{}", self.own(text))
    }

    fn own(&self, text: Text) -> String {
        format!("{}/{}", self.run, self.texts[text])
    }

    fn text_or_empty(&self, text: Option<Text>) -> &'static str {
        text.map_or("", |text| self.texts[text])
    }

    fn key(&self, slot: Slot) -> Key {
        let (name, period) = SCOPES[slot.scope];
        Key::from_parts(
            &self.own(name),
            self.text_or_empty(period),
            self.texts[slot.id],
        )
        .expect("the suite's keys are valid")
    }

    fn selection(&self, scope: usize, prefix: Option<Text>) -> Selection {
        let (name, period) = SCOPES[scope];
        let prefix = prefix.map(|text| self.texts[text]).into_iter();
        let selection = prefix.fold(Selection::new(self.own(name)), Selection::with_prefix);
        match period.map(|period| Period::new(self.texts[period])) {
            Some(period) => selection.in_period(&period.expect("the suite's periods are valid")),
            None => selection,
        }
    }
}

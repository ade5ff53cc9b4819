//! Generates steps. They name keys by small numbers, so that they collide often and shrink well.

use counter_core::{Action, Batch, Key, Order, Period, Scan, Selection};
use proptest::{collection::vec, option, prelude::*, sample::select};

use crate::suite::{mirror::Call, texts::FAMILIES};

/// An index into a family of texts.
type Text = usize;
const TEXTS: usize = 4;
/// The texts of the name and the period.
const SCOPES: [(Text, Option<Text>); 4] = [(0, None), (1, None), (0, Some(0)), (0, Some(1))];

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    scope: usize,
    id: Text,
}

#[derive(Clone, Debug)]
pub enum Act {
    Plain(Action),
    Join(Text, Option<i64>),
    Leave(Text),
}

#[derive(Clone, Debug)]
pub enum Step {
    Record(Slot, i64),
    Read(Vec<Slot>),
    Apply(Vec<(Slot, Act)>, Option<Text>),
    /// Sends an earlier batch that had a token again.
    Repeat(usize),
    Refresh(Vec<Slot>),
    Flush,
    Barrier,
    TokenUse(Text),
    Maintain,
    List(usize, Option<Text>, Option<Text>, usize),
    Top(usize, Option<Text>, usize),
    Purge(usize, Option<Text>),
}

fn scope() -> impl Strategy<Value = usize> {
    prop_oneof![5 => Just(0), 1 => 0..SCOPES.len()]
}

fn text() -> impl Strategy<Value = Text> {
    prop_oneof![0..2_usize, 0..TEXTS]
}

pub fn slot() -> impl Strategy<Value = Slot> {
    (scope(), text()).prop_map(|(scope, id)| Slot { scope, id })
}

fn small() -> BoxedStrategy<i64> {
    (-3..=5_i64).boxed()
}

fn any_size() -> BoxedStrategy<i64> {
    // A double cannot hold 2^53 + 1.
    let large = [
        (1 << 53) + 1,
        i64::MAX - 1,
        i64::MAX,
        i64::MIN + 1,
        i64::MIN,
    ];
    prop_oneof![7 => small(), 1 => select(large.to_vec())].boxed()
}

fn add(delta: i64, floor: Option<i64>, cap: Option<i64>) -> Act {
    Act::Plain(Action::Add { delta, floor, cap })
}

fn act(number: fn() -> BoxedStrategy<i64>) -> impl Strategy<Value = Act> {
    let bound = || option::weighted(0.6, number());
    let require = |(min, width): (i64, i64)| {
        let max = min.saturating_add(width);
        Act::Plain(Action::Require { min, max })
    };
    prop_oneof![
        3 => number().prop_map(|delta| add(delta, None, None)),
        4 => (number(), bound(), bound()).prop_map(|(delta, floor, cap)| add(delta, floor, cap)),
        4 => (text(), option::weighted(0.3, number())).prop_map(|(who, cap)| Act::Join(who, cap)),
        2 => text().prop_map(Act::Leave),
        1 => (number(), -1..8_i64).prop_map(require),
        2 => number().prop_map(|value| Act::Plain(Action::Set { value })),
        2 => Just(Act::Plain(Action::Remove)),
    ]
}

fn write(number: fn() -> BoxedStrategy<i64>) -> impl Strategy<Value = Step> {
    let plain = (slot(), number().prop_map(|delta| add(delta, None, None)));
    let apply = |length| {
        let operations = vec((slot(), act(number)), length);
        (operations, option::weighted(0.25, 0..TEXTS))
            .prop_map(|(operations, token)| Step::Apply(operations, token))
    };
    prop_oneof![
        3 => (slot(), number()).prop_map(|(slot, delta)| Step::Record(slot, delta)),
        2 => vec(plain, 1..4).prop_map(|operations| Step::Apply(operations, None)),
        5 => apply(1..2),
        4 => apply(0..5),
        1 => (0..TEXTS).prop_map(Step::Repeat),
    ]
}

/// Writes that never overflow.
pub fn small_write() -> impl Strategy<Value = Step> {
    write(small)
}

pub fn without_scans() -> impl Strategy<Value = Step> {
    prop_oneof![
        20 => write(any_size),
        6 => vec(slot(), 0..5).prop_map(Step::Read),
        1 => vec(slot(), 0..3).prop_map(Step::Refresh),
        1 => prop_oneof![Just(Step::Flush), Just(Step::Barrier)],
        1 => (0..TEXTS).prop_map(Step::TokenUse),
        1 => Just(Step::Maintain),
    ]
}

pub fn with_scans() -> impl Strategy<Value = Step> {
    let maybe = || option::weighted(0.4, text());
    let limit = || 0..=TEXTS + 1;
    prop_oneof![
        14 => without_scans(),
        3 => (scope(), maybe(), maybe(), limit())
            .prop_map(|(scope, prefix, after, limit)| Step::List(scope, prefix, after, limit)),
        2 => (scope(), maybe(), limit())
            .prop_map(|(scope, prefix, limit)| Step::Top(scope, prefix, limit)),
        1 => (scope(), maybe()).prop_map(|(scope, prefix)| Step::Purge(scope, prefix)),
    ]
}

/// Turns the steps of one run into calls, on keys and tokens that no other run has.
pub struct Names {
    run: usize,
    texts: [&'static str; TEXTS],
    with_tokens: Vec<Batch>,
}

impl Names {
    pub fn new(run: usize, family: usize) -> Self {
        Self {
            run,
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
            Step::Flush => Call::Flush,
            Step::Barrier => Call::Barrier,
            Step::TokenUse(token) => Call::TokenUse(self.own(token)),
            Step::Maintain => Call::Maintain,
            Step::List(scope, prefix, after, limit) => {
                let after = self.text_or_empty(after).to_owned();
                scan(self.selection(scope, prefix), Order::Id { after }, limit)
            }
            Step::Top(scope, prefix, limit) => scan(
                self.selection(scope, prefix),
                Order::ValueDescending { after: None },
                limit,
            ),
            Step::Purge(scope, prefix) => Call::Purge(self.selection(scope, prefix)),
        }
    }

    fn batch(&mut self, operations: &[(Slot, Act)], token: Option<Text>) -> Batch {
        let mut batch = Batch::new();
        for (slot, act) in operations {
            let key = self.key(*slot);
            batch = match *act {
                Act::Plain(ref action) => batch.then(&key, action.clone()),
                Act::Join(who, None) => batch.join(&key, self.texts[who]),
                Act::Join(who, Some(cap)) => batch.join_capped(&key, self.texts[who], cap),
                Act::Leave(who) => batch.leave(&key, self.texts[who]),
            };
        }
        if let Some(token) = token {
            batch = batch.token(self.own(token));
            self.with_tokens.push(batch.clone());
        }
        batch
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

/// Its `match` stops compiling when there is a new action, which the generator must then learn.
#[test]
fn every_action_is_generated() {
    use proptest::{strategy::ValueTree, test_runner::TestRunner};

    let (acts, mut runner) = (act(|| (0..9_i64).boxed()), TestRunner::deterministic());
    let mut seen = [false; 6];
    for _ in 0..500 {
        seen[match acts.new_tree(&mut runner).unwrap().current() {
            Act::Plain(Action::Raise { .. } | Action::Reservation { .. }) => todo!(),
            Act::Plain(Action::Add { .. }) => 0,
            Act::Plain(Action::Require { .. }) => 1,
            Act::Join(..) | Act::Plain(Action::Join { .. }) => 2,
            Act::Leave(_) | Act::Plain(Action::Leave { .. }) => 3,
            Act::Plain(Action::Set { .. }) => 4,
            Act::Plain(Action::Remove) => 5,
        }] = true;
    }
    assert_eq!(seen, [true; 6]);
}

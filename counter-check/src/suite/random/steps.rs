//! Generates steps. They name keys by small numbers, so that they collide often and shrink well.

use counter_core::{Action, OnExpiry, ReservationStep};
use proptest::{collection::vec, option, prelude::*, sample::select};

use crate::suite::fixture::HOUR;

/// An index into a family of texts.
pub type Text = usize;
pub const TEXTS: usize = 4;
/// How many pairs of a name and a period there are.
pub const SCOPES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub scope: usize,
    pub id: Text,
}

#[derive(Clone, Debug)]
pub enum Act {
    Plain(Action),
    Join(Text, Option<i64>),
    Leave(Text),
    Reservation(Text, ReservationStep),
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
    Top(usize, Option<Text>, Option<(i64, Text)>, usize),
    Purge(usize, Option<Text>),
    Entry(Slot),
    Expire(Slot, Text),
    Reservations(Text, usize),
    ShowId(Text, Text),
    Erase(Text, Text),
    Merge(Slot, Slot),
    Dated(super::dated::Step),
}

fn scope() -> impl Strategy<Value = usize> {
    prop_oneof![5 => Just(0), 1 => 0..SCOPES]
}

pub fn text() -> impl Strategy<Value = Text> {
    prop_oneof![0..2_usize, 0..TEXTS]
}

pub fn slot() -> impl Strategy<Value = Slot> {
    (scope(), text()).prop_map(|(scope, id)| Slot { scope, id })
}

fn small() -> BoxedStrategy<i64> {
    (-3..=5_i64).boxed()
}

pub fn any_size() -> BoxedStrategy<i64> {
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
        2 => number().prop_map(|at_least| Act::Plain(Action::Raise { at_least })),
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
        2 => (scope(), maybe(), option::of((any_size(), text())), limit())
            .prop_map(|(scope, prefix, after, limit)| Step::Top(scope, prefix, after, limit)),
        1 => (scope(), maybe()).prop_map(|(scope, prefix)| Step::Purge(scope, prefix)),
    ]
}

pub fn with_ids() -> impl Strategy<Value = Step> {
    let join = (slot(), text()).prop_map(|(slot, who)| (slot, Act::Join(who, None)));
    prop_oneof![
        6 => without_scans(),
        6 => join.prop_map(|it| Step::Apply(vec![it], None)),
        1 => (0..2_usize, text()).prop_map(|(name, id)| Step::ShowId(name, id)),
        1 => (0..2_usize, text()).prop_map(|(name, member)| Step::Erase(name, member)),
        3 => (slot(), slot()).prop_map(|(from, to)| Step::Merge(from, to)),
    ]
}

/// Mostly one counter, so that a reservation meets several steps.
fn busy_slot() -> impl Strategy<Value = Slot> {
    prop_oneof![2 => Just(Slot { scope: 0, id: 0 }), 1 => slot()]
}

/// A hint of the amount reserved is as often wrong as right.
fn reservation_step(number: fn() -> BoxedStrategy<i64>) -> impl Strategy<Value = ReservationStep> {
    let amount = || prop_oneof![8 => Just(3), 1 => 1..6_i64, 1 => number()];
    let hint = || option::of(2..4_i64);
    let cap = prop_oneof![4 => 3..20_i64, 1 => number()];
    let reserve = |(amount, cap, on_expiry)| ReservationStep::Reserve {
        amount,
        cap,
        ttl: HOUR,
        on_expiry,
    };
    let actual = option::weighted(0.7, prop_oneof![4 => 0..6_i64, 1 => number()]);
    prop_oneof![
        8 => (amount(), cap, select(vec![OnExpiry::Release, OnExpiry::Charge])).prop_map(reserve),
        5 => (actual, hint()).prop_map(|(actual, reserved)| ReservationStep::Commit { actual, reserved }),
        1 => hint().prop_map(|reserved| ReservationStep::Cancel { reserved }),
        3 => Just(ReservationStep::Abandon),
        1 => Just(ReservationStep::Extend { ttl: HOUR }),
    ]
}

fn reserving_act(number: fn() -> BoxedStrategy<i64>) -> impl Strategy<Value = Act> {
    let step =
        (0..TEXTS, reservation_step(number)).prop_map(|(id, step)| Act::Reservation(id, step));
    prop_oneof![4 => step, 1 => act(number)]
}

fn reserving_write(number: fn() -> BoxedStrategy<i64>) -> impl Strategy<Value = Step> {
    let operations = |length| vec((busy_slot(), reserving_act(number)), length);
    let operations = prop_oneof![2 => operations(1..2), 1 => operations(2..5)];
    (operations, option::weighted(0.1, 0..TEXTS))
        .prop_map(|(operations, token)| Step::Apply(operations, token))
}

/// Writes that never overflow, most of them on reservations.
pub fn small_reserving_write() -> impl Strategy<Value = Step> {
    reserving_write(small)
}

pub fn with_reservations() -> impl Strategy<Value = Step> {
    prop_oneof![
        14 => reserving_write(any_size),
        4 => without_scans(),
        2 => busy_slot().prop_map(Step::Entry),
        2 => (busy_slot(), 0..TEXTS).prop_map(|(slot, id)| Step::Expire(slot, id)),
        1 => (0..2_usize, 1..4_usize).prop_map(|(name, page)| Step::Reservations(name, page)),
    ]
}

/// Its `match` stops compiling when there is a new action, which the generator must then learn.
#[test]
fn every_action_is_generated() {
    use proptest::{strategy::ValueTree, test_runner::TestRunner};

    let (acts, mut runner) = (reserving_act(small), TestRunner::deterministic());
    let mut seen = [false; 12];
    for _ in 0..2_000 {
        seen[match acts.new_tree(&mut runner).unwrap().current() {
            Act::Plain(Action::Add { .. }) => 0,
            Act::Plain(Action::Require { .. }) => 1,
            Act::Join(..) | Act::Plain(Action::Join { .. }) => 2,
            Act::Leave(_) | Act::Plain(Action::Leave { .. }) => 3,
            Act::Plain(Action::Set { .. }) => 4,
            Act::Plain(Action::Remove) => 5,
            Act::Plain(Action::Raise { .. }) => 6,
            Act::Reservation(_, step) | Act::Plain(Action::Reservation { step, .. }) => {
                match step {
                    ReservationStep::Reserve { .. } => 7,
                    ReservationStep::Commit { .. } => 8,
                    ReservationStep::Cancel { .. } => 9,
                    ReservationStep::Abandon => 10,
                    ReservationStep::Extend { .. } => 11,
                }
            }
        }] = true;
    }
    assert_eq!(seen, [true; 12]);
}

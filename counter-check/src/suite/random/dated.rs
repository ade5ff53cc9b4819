//! Generates steps on counters in the calendar's periods, and gives them their texts.

use counter_core::{Action, Batch, Consumer, Key, Period};
use proptest::{collection::vec, option, prelude::*, sample::select};

use super::steps::{TEXTS, Text, any_size, text};
use crate::suite::{mirror::Call, model::CALENDAR, over_time};

#[derive(Clone, Copy, Debug)]
pub enum Label {
    Calendar(&'static str),
    Own(Text),
}

/// A name, a period and an id.
type Slot = (Text, Option<Label>, Text);

#[derive(Clone, Debug)]
pub enum Step {
    Write(Slot, Action),
    Join(Vec<Slot>, Text),
    Leave(Slot, Text),
    Read(Vec<Slot>),
    RecordAll(Vec<Slot>, i64),
    RecordAcross(Slot, Vec<Label>, i64),
    Names,
    Periods(Text),
    Totals(Text, Vec<Label>, Option<Text>, Option<usize>),
    Distinct(Slot, Vec<Label>),
    PurgeBefore(Text, Label),
    /// Of a name and a consumer, and whether it acknowledges.
    Poll(Text, Text, Option<Vec<Label>>, bool),
    Consumers,
    DeleteConsumer(Text, Text),
}

/// Mostly the first, so that steps meet.
fn usual() -> impl Strategy<Value = Text> {
    prop_oneof![3 => Just(0), 1 => text()]
}

fn label() -> impl Strategy<Value = Label> {
    prop_oneof![
        5 => select(CALENDAR[1]).prop_map(Label::Calendar),
        2 => select(CALENDAR.concat()).prop_map(Label::Calendar),
        1 => (0..TEXTS).prop_map(Label::Own),
    ]
}

fn labels() -> impl Strategy<Value = Vec<Label>> {
    vec(label(), 0..8)
}

fn slot() -> impl Strategy<Value = Slot> {
    (usual(), option::weighted(0.9, label()), text())
}

fn write() -> BoxedStrategy<Step> {
    let delta = || -3..=5_i64;
    prop_oneof![
        2 => (slot(), any_size()).prop_map(|(slot, value)| Step::Write(slot, Action::Set { value })),
        3 => slot().prop_map(|slot| Step::Write(slot, Action::Remove)),
        3 => (vec(slot(), 1..6), text()).prop_map(|(slots, who)| Step::Join(slots, who)),
        1 => (slot(), text()).prop_map(|(slot, who)| Step::Leave(slot, who)),
        2 => (vec(slot(), 0..4), delta()).prop_map(|(slots, by)| Step::RecordAll(slots, by)),
        2 => (slot(), labels(), delta()).prop_map(|(slot, all, by)| Step::RecordAcross(slot, all, by)),
        1 => (usual(), label()).prop_map(|(name, label)| Step::PurgeBefore(name, label)),
    ]
    .boxed()
}

pub fn with_ranges() -> impl Strategy<Value = Step> {
    let (prefix, top) = (option::weighted(0.2, text()), option::of(0..=TEXTS));
    prop_oneof![
        12 => write(),
        1 => vec(slot(), 1..8).prop_map(Step::Read),
        1 => Just(Step::Names),
        1 => usual().prop_map(Step::Periods),
        4 => (usual(), labels(), prefix, top)
            .prop_map(|(name, labels, prefix, top)| Step::Totals(name, labels, prefix, top)),
        3 => (slot(), labels()).prop_map(|(slot, labels)| Step::Distinct(slot, labels)),
    ]
}

pub fn with_feeds() -> impl Strategy<Value = Step> {
    let (periods, acknowledges) = (option::weighted(0.3, labels()), prop::bool::weighted(0.7));
    prop_oneof![
        20 => write(),
        7 => (usual(), usual(), periods, acknowledges)
            .prop_map(|(name, id, labels, acknowledges)| Step::Poll(name, id, labels, acknowledges)),
        1 => Just(Step::Consumers),
        1 => (usual(), usual()).prop_map(|(name, id)| Step::DeleteConsumer(name, id)),
    ]
}

impl Step {
    /// Every name starts with `start`, which no other run has.
    pub fn call(&self, start: &str, texts: [&'static str; TEXTS]) -> Call {
        use over_time::Call::*;
        let name = |text: Text| format!("{start}{}", texts[text]);
        let label = |label: Label| match label {
            Label::Calendar(label) => label,
            Label::Own(text) => texts[text],
        };
        let period = |it: &Label| Period::new(label(*it)).expect("the suite's periods are valid");
        let periods = |labels: &[Label]| Vec::from_iter(labels.iter().map(period));
        let key = |&(text, period, id): &Slot| {
            Key::from_parts(&name(text), period.map_or("", label), texts[id])
                .expect("the suite's keys are valid")
        };
        let keys = |slots: &[Slot]| Vec::from_iter(slots.iter().map(key));
        let consumer = |text: Text, id: Text| {
            Consumer::new(&name(text), texts[id]).expect("the suite's consumers are valid")
        };
        Call::OverTime(match self {
            Self::Write(slot, action) => {
                return Call::Apply(Batch::new().then(&key(slot), action.clone()));
            }
            Self::Join(slots, who) => {
                let join = |all: Batch, key: &Key| all.join(key, texts[*who]);
                return Call::Apply(keys(slots).iter().fold(Batch::new(), join));
            }
            Self::Leave(slot, who) => {
                return Call::Apply(Batch::new().leave(&key(slot), texts[*who]));
            }
            Self::Read(slots) => return Call::Read(keys(slots)),
            Self::RecordAll(slots, delta) => RecordAll(keys(slots), *delta),
            Self::RecordAcross(slot, all, delta) => RecordAcross(key(slot), periods(all), *delta),
            Self::Names => Names(start.into()),
            Self::Periods(text) => Periods(name(*text)),
            Self::Totals(text, labels, prefix, top) => Totals {
                name: name(*text),
                periods: periods(labels),
                prefix: prefix.map(|it| texts[it].into()),
                top: *top,
            },
            Self::Distinct(slot, labels) => Distinct(key(slot), periods(labels)),
            Self::PurgeBefore(text, label) => PurgeBefore(name(*text), period(label)),
            Self::Poll(text, id, labels, acknowledges) => Poll {
                consumer: consumer(*text, *id),
                periods: labels.as_deref().map(periods),
                acknowledges: *acknowledges,
            },
            Self::Consumers => Consumers(start.into()),
            Self::DeleteConsumer(text, id) => DeleteConsumer(consumer(*text, *id)),
        })
    }
}

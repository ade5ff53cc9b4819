use std::collections::{BTreeMap, BTreeSet};

use counter_check::suite::model::{Model, without_versions};
use counter_core::{Action, Batch, Key, Outcome, Reading, Reason, Result, rules::decide};

use crate::{complaint, key};

/// Stores what the rules decide, as a backend does.
#[derive(Clone, Default)]
struct Tables {
    readings: BTreeMap<Key, Reading>,
    members: BTreeSet<(Key, String)>,
}

impl Tables {
    fn read(&self, key: &Key) -> Reading {
        *self.readings.get(key).unwrap_or(&Reading::absent(0))
    }

    fn has(&self, key: &Key, member: &str) -> bool {
        self.members.contains(&(key.clone(), member.to_owned()))
    }

    fn apply(&mut self, batch: &Batch) -> Result<Outcome> {
        let decision = decide(batch, |key| self.read(key), |key, it| self.has(key, it))?;
        for change in decision.changes {
            let key = change.key;
            assert_eq!(change.reading.version(), self.read(key).version() + 1);
            self.readings.insert(key.clone(), change.reading);
            self.members.retain(|it| !(change.removed && it.0 == *key));
            for (member, is_member) in change.members {
                let pair = (key.clone(), member.to_owned());
                if is_member {
                    self.members.insert(pair);
                } else {
                    self.members.remove(&pair);
                }
            }
        }
        for (key, reading) in decision.outcome.readings() {
            assert_eq!(*reading, self.read(key), "{batch:?}");
        }
        Ok(decision.outcome)
    }
}

/// Every batch of up to three operations, out of 16 on two keys.
fn short_batches(a: &Key, b: &Key) -> Vec<Batch> {
    let add = |delta, floor, cap| Action::Add { delta, floor, cap };
    let join = |who: &str, cap| Action::Join {
        member: who.into(),
        cap,
    };
    let leave = |who: &str| Action::Leave { member: who.into() };
    let operations = [
        (a, add(1, None, None)),
        (a, add(-1, None, None)),
        (a, add(0, Some(1), Some(-1))),
        (a, add(1, Some(9), Some(2))),
        (a, add(-1, Some(0), Some(-9))),
        (a, add(i64::MAX, None, Some(i64::MAX))),
        (a, join("m", None)),
        (a, join("n", Some(1))),
        (a, leave("m")),
        (a, Action::Require { min: 0, max: 1 }),
        (a, Action::Set { value: 1 }),
        (a, Action::Remove),
        (b, add(1, None, Some(1))),
        (b, join("m", None)),
        (b, leave("m")),
        (b, Action::Remove),
    ];
    let mut batches = vec![Batch::new()];
    for shorter in 0.. {
        let start = batches[shorter].clone();
        if start.operations().len() == 3 {
            break;
        }
        let longer = |(key, action): &(&Key, Action)| start.clone().then(key, action.clone());
        batches.extend(operations.iter().map(longer));
    }
    batches
}

#[test]
fn every_short_batch_does_what_the_model_says() {
    let (a, b) = (&key("a"), &key("b"));
    let batches = short_batches(a, b);
    assert_eq!(batches.len(), 1 + 16 + 16 * 16 + 16 * 16 * 16);
    for start in [
        Batch::new(),
        Batch::new().join(a, "m").join(b, "m"),
        Batch::new().join(a, "n").set(a, i64::MAX),
        Batch::new().join(a, "m").set(a, i64::MIN),
    ] {
        let (mut tables, mut model) = (Tables::default(), Model::new());
        assert!(tables.apply(&start).unwrap().is_applied());
        assert!(model.apply(&start).unwrap().is_applied());
        for batch in &batches {
            let (mut tables, mut model) = (tables.clone(), model.clone());
            let answer = tables.apply(batch).ok().map(|it| without_versions(&it));
            assert_eq!(answer, model.apply(batch), "{batch:?} after {start:?}");
            for (key, member) in [(a, "m"), (a, "n"), (b, "m")] {
                let leaves = model.apply(&Batch::new().set(key, 0).leave(key, member));
                let is_member = leaves.unwrap().is_applied();
                assert_eq!(
                    tables.has(key, member),
                    is_member,
                    "{batch:?} after {start:?}"
                );
            }
        }
    }
}

#[test]
fn held_units_count_against_caps_alone_and_outlive_the_value() {
    let (k, new) = (&key("k"), Batch::new);
    let stored = Reading::new(5, 1).with_held(3);
    for (batch, reason, value) in [
        (new().add_capped(k, 2, 10), None, 7),
        (new().add_capped(k, 3, 10), Some(Reason::HeldElsewhere), 5),
        (new().add_capped(k, 6, 10), Some(Reason::Cap), 5),
        (new().join_capped(k, "m", 8), Some(Reason::HeldElsewhere), 5),
        (
            new().remove(k).add_capped(k, 1, 3),
            Some(Reason::HeldElsewhere),
            5,
        ),
        (new().add(k, 100), None, 105),
        (new().add_floored(k, -6, 0), Some(Reason::Floor), 5),
        (new().require(k, 5..=5), None, 5),
        (new().set(k, 1), None, 1),
        (new().remove(k), None, 0),
    ] {
        let outcome = decide(&batch, |_| stored, |_, _| false).unwrap().outcome;
        let held = outcome.readings()[0].1.held();
        let told = (outcome.reason(), outcome.value(), held);
        assert_eq!(told, (reason, value, 3), "{batch:?}");
    }
}

#[test]
fn an_overflow_names_its_key() {
    let batch = Batch::new().add(&key("a"), 1).set(&key("b"), i64::MAX);
    let answer = Tables::default().apply(&batch.add(&key("b"), 1));
    assert_eq!(
        complaint(answer),
        r#"n "b" would overflow a 64-bit integer"#
    );
}

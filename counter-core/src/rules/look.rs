//! A batch that would write nothing can be answered from a plain read, with no lock and no commit.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Change, Decision, Hold, ReservationRow, ReservationState, TokenRecord,
    batches::decide_with_draws, tokens,
};
use crate::{
    Action, Batch, Key, Operation, Outcome, Reading, Reason, ReservationStep as Step, Result,
    settle::WriterId, sorted::sorted,
};

/// The rows that one operation of a batch depends on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Question {
    /// The counter.
    pub key: Key,
    /// A writer on whose hold of it a batch draws.
    pub lender: Option<WriterId>,
    /// Somebody who may be a member of it.
    pub member: Option<String>,
    /// The id of a reservation that it may have.
    pub reservation: Option<String>,
    /// A token that may have been used.
    pub token: Option<String>,
}

impl Question {
    /// About a counter alone.
    pub fn about(key: &Key) -> Self {
        Self {
            key: key.clone(),
            lender: None,
            member: None,
            reservation: None,
            token: None,
        }
    }
}

/// What a store has of those rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Seen {
    /// The counter's reading.
    pub reading: Reading,
    /// The lender's hold, which has no units if there is none.
    pub hold: Hold,
    /// Whether a member was named, and is one of the counter's present generation.
    pub is_member: bool,
    /// The reservation's row, if one was named and is stored.
    pub reservation: Option<ReservationRow>,
    /// The token's row, if it has been used.
    pub token: Option<TokenRecord>,
}

/// What a batch would do at the moment of a look.
pub(crate) enum Prospect {
    /// By itself it writes nothing, so this answer stands.
    Answered(Result<Outcome>),
    /// It applies after the earlier batches that do.
    Applies,
    /// It applies by itself, but not together with those. It can be judged once they are stored.
    Follows,
    /// It is refused under a token, which is a write, or for a cause that only a lock makes certain.
    /// Or it applies in another way than its plan expects.
    NeedsLocks,
}

fn question(batch: &Batch, key: &Key) -> Question {
    Question {
        lender: batch.draws_on(key),
        ..Question::about(key)
    }
}

fn questions_of(batch: &Batch) -> impl Iterator<Item = Question> {
    let operations = batch.operations().iter().enumerate();
    operations.map(|(index, it)| Question {
        member: it.action().member().map(str::to_owned),
        reservation: it.action().reservation().map(str::to_owned),
        token: batch.token_text().filter(|_| index == 0).map(str::to_owned),
        ..question(batch, it.key())
    })
}

/// Sorted, each once. A plain batch depends on no row.
pub(crate) fn questions(batches: &[&Batch]) -> Vec<Question> {
    let asking = batches.iter().filter(|it| !it.is_plain());
    sorted(asking.flat_map(|it| questions_of(it)))
}

/// Judges the batches that `asked` is for, given one answer to each question.
pub(crate) fn prospects(batches: &[&Batch], asked: &[Question], seen: &[Seen]) -> Vec<Prospect> {
    let mut look = Look {
        asked,
        seen,
        changed: BTreeMap::new(),
        taken: BTreeSet::new(),
    };
    batches.iter().map(|it| look.prospect(it)).collect()
}

/// The outcome of a batch that these readings refuse, which were all committed at one moment.
pub(crate) fn refusal_by(readings: &BTreeMap<Key, Reading>, batch: &Batch) -> Option<Outcome> {
    let is_known = |it: &Operation| readings.contains_key(it.key());
    if names(batch).next().is_some()
        || batch.draws.is_some()
        || !batch.operations().iter().all(is_known)
    {
        return None;
    }
    let decision = decide_with_draws(batch, |key| readings[key], |_, _| false, |_, _| None).ok()?;
    stands_without_locks(batch, &decision).then_some(decision.outcome)
}

fn stands_without_locks(batch: &Batch, decision: &Decision<'_>) -> bool {
    decision.changes.is_empty()
        && batch.token_text().is_none()
        && decision.outcome.reason() != Some(Reason::HeldElsewhere)
}

/// What a plan can write only once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Name<'a> {
    Token(&'a str),
    Member(&'a Key, &'a str),
    Reservation(&'a Key, &'a str),
}

fn names(batch: &Batch) -> impl Iterator<Item = Name<'_>> {
    let of_operations = batch.operations().iter().filter_map(|it| {
        let (key, action) = (it.key(), it.action());
        let member = action.member().map(|it| Name::Member(key, it));
        member.or(action.reservation().map(|it| Name::Reservation(key, it)))
    });
    of_operations.chain(batch.token_text().map(Name::Token))
}

struct Look<'a> {
    asked: &'a [Question],
    seen: &'a [Seen],
    /// The readings and the names that the batches which apply have written so far.
    changed: BTreeMap<(&'a Key, Option<WriterId>), Reading>,
    taken: BTreeSet<Name<'a>>,
}

impl<'a> Look<'a> {
    fn prospect(&mut self, batch: &'a Batch) -> Prospect {
        if batch.is_plain() {
            self.add_plainly(batch);
            return Prospect::Applies;
        }
        if let Some(token) = batch.token_text() {
            match questions_of(batch).next().map(|it| &self.find(&it).token) {
                Some(Some(record)) => {
                    return Prospect::Answered(tokens::replay(batch, token, record));
                }
                Some(None) => {}
                None => return Prospect::NeedsLocks,
            }
        }
        let mut drawn = batch.draws.iter().flat_map(|it| &it.keys);
        if drawn.any(|key| self.stored(batch, key).is_none()) {
            return Prospect::NeedsLocks;
        }
        let stored = |key: &Key| self.stored(batch, key).unwrap_or(Reading::absent(0));
        match self.decide(batch, stored) {
            Ok(alone) if stands_without_locks(batch, &alone) => {
                return Prospect::Answered(Ok(alone.outcome));
            }
            Ok(alone) if !alone.changes.is_empty() => {}
            Ok(_) | Err(_) => return Prospect::NeedsLocks,
        }
        if names(batch).any(|it| self.taken.contains(&it)) {
            return Prospect::Follows;
        }
        let changed = |key: &Key| self.changed.get(&(key, batch.draws_on(key))).copied();
        match self.decide(batch, |key| changed(key).unwrap_or_else(|| stored(key))) {
            Ok(in_turn) if stands_without_locks(batch, &in_turn) => Prospect::Follows,
            Ok(in_turn) if self.is_as_planned(batch, &in_turn) => {
                let readings = in_turn.changes.iter();
                (self.changed)
                    .extend(readings.map(|it| ((it.key, batch.draws_on(it.key)), it.reading)));
                self.taken.extend(names(batch));
                Prospect::Applies
            }
            Ok(_) | Err(_) => Prospect::NeedsLocks,
        }
    }

    /// The first question that begins like this one is as good as any other.
    fn find(&self, question: &Question) -> &'a Seen {
        &self.seen[self.asked.partition_point(|other| other < question)]
    }

    /// `None` for a draw on a hold that is not lent.
    fn stored(&self, batch: &Batch, key: &Key) -> Option<Reading> {
        let Seen { reading, hold, .. } = *self.find(&question(batch, key));
        match batch.draws_on(key) {
            Some(_) => hold.for_a_draw(reading),
            None => Some(reading),
        }
    }

    fn reservation(&self, batch: &Batch, key: &Key, id: &str) -> Option<ReservationRow> {
        let mut question = question(batch, key);
        question.reservation = Some(id.to_owned());
        self.find(&question).reservation
    }

    fn decide(&self, batch: &'a Batch, reading: impl Fn(&Key) -> Reading) -> Result<Decision<'a>> {
        let is_member = |key: &Key, member: &str| {
            let mut question = question(batch, key);
            question.member = Some(member.to_owned());
            self.find(&question).is_member
        };
        let reservation = |key: &Key, id: &str| self.reservation(batch, key, id);
        decide_with_draws(batch, reading, is_member, reservation)
    }

    /// Whether the batch applies, and in such a way that its plan would not miss.
    fn is_as_planned(&self, batch: &Batch, decision: &Decision<'_>) -> bool {
        let has_right_hint = |it: &Operation| match it.action() {
            Action::Reservation {
                id,
                step: Step::Commit { reserved, .. } | Step::Cancel { reserved },
            } => (self.reservation(batch, it.key(), id)).is_some_and(|row| {
                row.state == ReservationState::Open && Some(row.amount) == *reserved
            }),
            _ => true,
        };
        let is_covered = |it: &Change<'_>| {
            let Seen { reading, hold, .. } = self.find(&question(batch, it.key));
            batch.draws_on(it.key).is_none()
                || it.reading.value().saturating_sub(reading.value()) <= hold.units
        };
        !decision.changes.is_empty()
            && batch.operations().iter().all(has_right_hint)
            && (decision.changes.iter()).all(|it| it.reading.exists() && is_covered(it))
    }

    /// Only the counters that other batches have asked about matter.
    fn add_plainly(&mut self, batch: &'a Batch) {
        for operation in batch.operations() {
            let key = operation.key();
            let first = self.asked.partition_point(|other| other.key < *key);
            if let Some(delta) = operation.action().plain_delta()
                && self.asked.get(first).is_some_and(|it| it.key == *key)
            {
                let it = (self.changed.entry((key, None))).or_insert(self.seen[first].reading);
                *it = Reading::new(it.value().saturating_add(delta), it.version())
                    .with_held(it.held());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::OnExpiry;

    /// Every counter is at 1, and has an open reservation of 3 units.
    fn prospects_of(batches: &[&Batch]) -> Vec<&'static str> {
        let seen = Seen {
            reading: Reading::new(1, 1).with_held(3),
            hold: Hold::default(),
            is_member: false,
            reservation: Some(ReservationRow {
                amount: 3,
                on_expiry: OnExpiry::Release,
                state: ReservationState::Open,
            }),
            token: None,
        };
        let asked = questions(batches);
        let name = |prospect| match prospect {
            Prospect::Answered(_) => "answered",
            Prospect::Applies => "applies",
            Prospect::Follows => "follows",
            Prospect::NeedsLocks => "needs locks",
        };
        let all = prospects(batches, &asked, &vec![seen; asked.len()]);
        all.into_iter().map(name).collect()
    }

    fn key() -> Key {
        Key::new("n", 0).unwrap()
    }

    #[test]
    fn a_batch_whose_plan_would_miss_needs_locks() {
        let cancel = |reserved| {
            let (id, step) = ("r".into(), Step::Cancel { reserved });
            Batch::new().then(&key(), Action::Reservation { id, step })
        };
        assert_eq!(prospects_of(&[&cancel(Some(3))]), ["applies"]);
        let removal = cancel(Some(3)).remove(&key());
        for batch in [cancel(Some(2)), cancel(None), removal] {
            assert_eq!(prospects_of(&[&batch]), ["needs locks"], "{batch:?}");
        }
    }

    #[test]
    fn a_plain_add_takes_the_room_of_the_batches_behind_it() {
        let capped = |delta| Batch::new().add_capped(&key(), delta, 10);
        let batches = [&Batch::new().add(&key(), 9), &capped(1), &capped(10)];
        assert_eq!(prospects_of(&batches), ["applies", "follows", "answered"]);
    }

    #[test]
    fn a_refusal_needs_locks_if_held_units_cause_it_or_a_token_keeps_it() {
        let capped = |cap| Batch::new().add_capped(&key(), 1, cap);
        assert_eq!(prospects_of(&[&capped(1)]), ["answered"]);
        // The add before it makes room, which must not decide its answer.
        let making_room = Batch::new().add(&key(), -9);
        for batch in [capped(2), capped(1).token("t")] {
            assert_eq!(
                prospects_of(&[&making_room, &batch]),
                ["applies", "needs locks"]
            );
        }
    }

    #[test]
    fn a_token_is_asked_about_with_its_batchs_first_operation() {
        let batch = Batch::new().add(&key(), 1).token("t");
        let asked = questions(&[&batch]);
        assert_eq!(
            Vec::from_iter(asked.iter().map(|it| it.token.as_deref())),
            [Some("t")]
        );
    }
}

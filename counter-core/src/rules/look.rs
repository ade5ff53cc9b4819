//! A batch that would write nothing can be answered from a plain read, with no lock and no commit.

use super::{Hold, TokenRecord, batches::decide_with_draws, tokens};
use crate::{Batch, Key, Outcome, Reading, Reason, Result, settle::WriterId, sorted::sorted};

/// The rows that one operation of a batch depends on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Question {
    /// The counter.
    pub key: Key,
    /// A writer on whose hold of it a batch draws.
    pub lender: Option<WriterId>,
    /// Somebody who may be a member of it.
    pub member: Option<String>,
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
    /// The token's row, if it has been used.
    pub token: Option<TokenRecord>,
}

/// What a batch would do by itself, at the moment of a look.
pub(crate) enum Prospect {
    /// It writes nothing, so this answer stands.
    Answered(Result<Outcome>),
    Applies,
    /// It is refused under a token, which is a write, or for a cause that only a lock makes certain.
    NeedsLocks,
}

fn question(batch: &Batch, key: &Key, member: Option<&str>, is_first: bool) -> Question {
    Question {
        key: key.clone(),
        lender: batch.draws_on(key),
        member: member.map(str::to_owned),
        token: batch.token_text().filter(|_| is_first).map(str::to_owned),
    }
}

fn questions_of(batch: &Batch) -> impl Iterator<Item = Question> {
    let operations = batch.operations().iter().enumerate();
    operations.map(|(index, it)| question(batch, it.key(), it.action().member(), index == 0))
}

/// Sorted, each once.
pub(crate) fn questions<'a>(batches: impl Iterator<Item = &'a Batch>) -> Vec<Question> {
    sorted(batches.flat_map(questions_of))
}

/// Judges one of the batches that `asked` is for, given one answer to each question.
pub(crate) fn prospect(batch: &Batch, asked: &[Question], seen: &[Seen]) -> Prospect {
    let find = |question: Question| &seen[asked.partition_point(|other| *other < question)];
    if let Some(token) = batch.token_text() {
        match questions_of(batch).next().map(|it| &find(it).token) {
            Some(Some(record)) => return Prospect::Answered(tokens::replay(batch, token, record)),
            Some(None) => {}
            None => return Prospect::NeedsLocks,
        }
    }
    if batch
        .operations()
        .iter()
        .any(|it| it.action().reservation().is_some())
    {
        return Prospect::NeedsLocks;
    }
    // The first question about a key or a member is as good as any other.
    let reading = |key: &Key| {
        let Seen { reading, hold, .. } = *find(question(batch, key, None, false));
        match batch.draws_on(key) {
            Some(_) => hold.for_a_draw(reading),
            None => Some(reading),
        }
    };
    if batch
        .draws
        .iter()
        .flat_map(|it| &it.keys)
        .any(|key| reading(key).is_none())
    {
        return Prospect::NeedsLocks;
    }
    let reading = |key: &Key| reading(key).unwrap_or(Reading::absent(0));
    let is_member =
        |key: &Key, member: &str| find(question(batch, key, Some(member), false)).is_member;
    match decide_with_draws(batch, reading, is_member, |_, _| None) {
        Ok(decision) if !decision.changes.is_empty() => Prospect::Applies,
        Ok(decision)
            if batch.token_text().is_none()
                && decision.outcome.reason() != Some(Reason::HeldElsewhere) =>
        {
            Prospect::Answered(Ok(decision.outcome))
        }
        Ok(_) | Err(_) => Prospect::NeedsLocks,
    }
}

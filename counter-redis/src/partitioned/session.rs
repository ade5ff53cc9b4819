//! The committer's steps, on partitions.

use std::collections::BTreeMap;

use counter_core::{
    Key, Reading, async_trait,
    commit::{Session, Step, Wait},
    rules::{Effects, Hold, Loaded, Plan, Question, Seen, Wanted},
};
use futures_util::future::try_join_all;

use super::{
    names,
    port::{Bytes, Change, Read, Reply, Request, Writes},
    rows::{self, CounterRow, damaged},
    transaction::{Transaction, by_partition},
};

/// The most counters that one request reads.
const READ_KEYS: usize = 2_000;

#[async_trait]
impl Session for Transaction {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        self.ask_about(keys, |key| key, READ_KEYS, read, readings)
            .await
    }

    async fn read_confirmed(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        let confirm = |keys: &[&Key]| Request {
            change: Some(Change::Writes(Writes::nothing())),
            ..read(keys)
        };
        self.ask_about(keys, |key| key, READ_KEYS, confirm, readings)
            .await
    }

    async fn begin(&mut self, _wait: Wait) -> Step<()> {
        self.is_open = true;
        Ok(())
    }

    async fn load(&mut self, wanted: &Wanted) -> Step<Loaded> {
        self.load_wanted(wanted).await
    }

    async fn store(&mut self, effects: &Effects) -> Step<()> {
        if !effects.spent_tokens.is_empty() {
            let partitions = self.link.identity.partitions;
            let place = |token: &str| partitions.place_of_token(token);
            self.fetch_tokens(&effects.spent_tokens, place).await?;
        }
        self.store_effects(effects)?;
        match self.is_open {
            true => Ok(()),
            false => self.end(true).await,
        }
    }

    async fn commit(&mut self) -> Step<()> {
        self.end(true).await
    }

    fn knows_what_failed_commits_did(&self) -> bool {
        // The only commit of the whole store whose fate matters is a move's, which has one partition.
        true
    }

    async fn rollback(&mut self) -> Step<()> {
        self.end(false).await
    }

    fn can_apply(&self, plan: &Plan) -> bool {
        self.home.is_some() && !self.is_open && plan.writer.is_none()
    }

    async fn apply(&mut self, plan: &Plan) -> Step<Vec<Reading>> {
        let request = Request {
            change: Some(Change::Plan {
                plan: plan.clone(),
                token_retention: self.link.times.token_retention,
                reservation_retention: self.link.times.reservation_retention,
            }),
            ..Request::default()
        };
        let reply = (self.link).send(self.partitions_of_tokens().start, request);
        let rows = reply.await?.into_first();
        let readings = rows.iter().map(|row| reading(row, Reading::absent(0)));
        let readings: Step<Vec<_>> = readings.collect();
        // The plan is stored, whatever is wrong with the reply.
        (readings.ok().filter(|it| it.len() == plan.increments.len()))
            .ok_or_else(|| damaged().during_commit())
    }

    async fn look(&mut self, questions: &[Question]) -> Step<Option<Vec<Seen>>> {
        let seen = self.ask_about(questions, |it| &it.key, usize::MAX, look_up, see);
        seen.await.map(Some)
    }
}

impl Transaction {
    /// One answer for each item, in order, from a request for each `step` items of a partition.
    async fn ask_about<T: Sync, A>(
        &self,
        items: &[T],
        key: fn(&T) -> &Key,
        step: usize,
        request: fn(&[&T]) -> Request,
        answers: fn(&[&T], Reply) -> Step<Vec<A>>,
    ) -> Step<Vec<A>> {
        let places = Vec::from_iter(items.iter().map(|it| self.partition(key(it))));
        let ask = |(partition, items): (u16, Vec<_>)| async move {
            let mut all = Vec::with_capacity(items.len());
            for items in items.chunks(step) {
                let reply = self.link.send(partition, request(items)).await?;
                all.extend(answers(items, reply)?);
            }
            Ok((partition, all.into_iter()))
        };
        let parts = by_partition(places.iter().copied().zip(items));
        let asked: Step<Vec<_>> = try_join_all(parts.into_iter().map(ask)).await;
        let mut parts = BTreeMap::from_iter(asked?);
        let answer = |at| {
            parts
                .get_mut(at)
                .and_then(Iterator::next)
                .ok_or_else(damaged)
        };
        places.iter().map(answer).collect()
    }
}

fn reading(row: &Option<Bytes>, absent: Reading) -> Step<Reading> {
    let stored = |row: &Bytes| Ok(CounterRow::decode(row)?.row.reading);
    row.as_ref().map_or(Ok(absent), stored)
}

fn read(keys: &[&Key]) -> Request {
    let rows = keys.iter().copied().map(names::counter);
    Request {
        reads: vec![Read::Rows(rows.collect())],
        ..Request::default()
    }
}

fn readings(_: &[&Key], reply: Reply) -> Step<Vec<Reading>> {
    let absent = reply.absent();
    (reply.into_first().iter())
        .map(|row| reading(row, absent))
        .collect()
}

fn look_up(questions: &[&Question]) -> Request {
    let (mut rows, mut members) = (Vec::new(), Vec::new());
    for question in questions {
        let key = &question.key;
        rows.push(names::counter(key));
        rows.extend(
            question
                .reservation
                .iter()
                .map(|id| names::reservation(key, id)),
        );
        rows.extend(question.token.as_deref().map(names::token));
        members.extend(question.member.clone().map(|it| (key.clone(), it)));
    }
    Request {
        reads: vec![Read::Rows(rows), Read::Members(members)],
        ..Request::default()
    }
}

fn see(questions: &[&Question], reply: Reply) -> Step<Vec<Seen>> {
    let absent = reply.absent();
    let found: [_; 2] = reply.found.try_into().map_err(|_| damaged())?;
    let [mut rows, mut members] = found.map(Vec::into_iter);
    let see = |question: &&Question| {
        let reading = reading(&rows.next().flatten(), absent)?;
        let reservation = question.reservation.as_ref().and_then(|_| rows.next()?);
        let token = question.token.as_ref().and_then(|_| rows.next()?);
        let reservation = reservation.map(|it| rows::decode_reservation(&it));
        let token = token.map(|it| rows::decode_token(&it));
        Ok(Seen {
            reading,
            hold: Hold::default(),
            is_member: question.member.is_some() && members.next().flatten().is_some(),
            reservation: reservation.transpose()?.map(|it| it.0),
            token: token.transpose()?.map(|it| it.0),
        })
    };
    questions.iter().map(see).collect()
}

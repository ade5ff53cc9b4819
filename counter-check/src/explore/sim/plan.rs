//! What a server does with a plan and with a look: sums and comparisons, and none of the rules.

use std::time::Duration;

use counter_core::{
    Key, Reading, TokenUse,
    rules::{
        Bounds, EarlierReading, Effects, Hold, Member, NextChunk, Plan, PlannedReservation,
        Question, ReservationChange, ReservationRow, ReservationState, Row, Seen, TokenRecord,
        Wanted, WriterChange, WritersPart,
    },
    settle::WriterId,
};
use counter_memory::protocol::Tables;

use super::Reply;
use crate::explore::bug::Bug;

fn has_member(tables: &mut Tables, member: &Member) -> bool {
    let loaded = tables.load(&Wanted::Members(vec![member.clone()]), Duration::ZERO);
    !loaded.members.is_empty()
}

fn record_of(tables: &mut Tables, token: &str) -> Option<TokenRecord> {
    let mut loaded = tables.load(&Wanted::Tokens(vec![token.to_owned()]), Duration::ZERO);
    loaded.tokens.remove(token)
}

pub fn look(tables: &mut Tables, questions: &[Question]) -> Vec<Seen> {
    let answer = |Question {
                      key,
                      lender,
                      member,
                      reservation,
                      token,
                  }: &Question| {
        let row = tables.row(key);
        let member = member.clone().map(|member| Member {
            key: key.clone(),
            generation: row.generation,
            member,
        });
        Seen {
            reading: row.reading,
            hold: lender
                .map(|it| hold_of(tables, it, key))
                .unwrap_or_default(),
            is_member: member.is_some_and(|it| has_member(tables, &it)),
            reservation: (reservation.clone())
                .and_then(|id| tables.reservations.get(&(key.clone(), id))),
            token: token.as_ref().and_then(|it| record_of(tables, it)),
        }
    };
    questions.iter().map(answer).collect()
}

/// Stores all of the plan, or nothing.
pub fn apply(tables: &mut Tables, plan: &Plan, bug: Option<Bug>, now: Duration) -> Reply {
    let (mut effects, mut holds) = (Effects::default(), true);
    for increment in &plan.increments {
        let (key, row) = (&increment.key, tables.row(&increment.key));
        let (mut held, version, mut delta) =
            (row.reading.held(), row.reading.version(), increment.delta);
        if let Some((writer, WritersPart::Draws)) = plan.writer
            && increment.versions == 0
        {
            let Hold { units, drawn } = hold_of(tables, writer, key);
            let drawn = drawn.or((bug == Some(Bug::LoanIgnored)).then_some(0));
            let Some(drawn) = drawn.and_then(|it| it.checked_add(delta)) else {
                return Reply::Missed;
            };
            holds &= drawn <= units || bug == Some(Bug::LoanIgnored);
            (held, delta) = (held - units, drawn);
            effects.holds.push((
                writer,
                key.clone(),
                Hold {
                    units,
                    drawn: Some(drawn),
                },
            ));
        }
        let Some(value) = row.reading.value().checked_add(delta) else {
            return if plan.is_plain() {
                Reply::Overflow
            } else {
                Reply::Missed
            };
        };
        let Some(held) = held.checked_add(increment.held) else {
            return Reply::Missed;
        };
        holds &= row.reading.exists() || !increment.must_exist;
        let fits = |it: Bounds| {
            let total = i128::from(value) + i128::from(held);
            (it.least..=it.most).contains(&value)
                && total <= it.most_with_held.into()
                && (!plan.is_for_quotas() || (it.least_held..=it.most_held).contains(&held))
        };
        let bounds = increment.bounds.unwrap_or(Bounds::WIDEST);
        holds &= plan.is_plain()
            || plan.chunk().is_some()
            || fits(bounds)
            || bug == Some(Bug::BoundsIgnored);
        let is_only_locked = plan.chunk().is_some() && increment.versions == 0;
        let value = (row.reading.exists() || !is_only_locked).then_some(value);
        let reading = Reading::of(value, version + u64::from(increment.versions)).with_held(held);
        effects
            .counters
            .push((increment.key.clone(), Row { reading, ..row }));
    }
    for (members, joins) in [(&plan.joins, true), (&plan.leaves, false)] {
        for (counter, member) in members {
            let (key, row) = &effects.counters[*counter];
            let member = Member {
                key: key.clone(),
                generation: row.generation,
                member: member.clone(),
            };
            holds &= has_member(tables, &member) != joins;
            effects.members.insert(member, joins);
        }
    }
    for planned in &plan.reservations {
        let name = (
            plan.increments[planned.counter].key.clone(),
            planned.id.clone(),
        );
        let row = reservation_after(planned, tables.reservations.get(&name));
        holds &= row.is_some();
        effects.reservations.extend(row.map(|it| (name, it)));
    }
    if let Some((writer, WritersPart::Chunk(chunk))) = &plan.writer {
        holds &= settle(tables, *writer, chunk, &mut effects, bug).is_some();
    }
    let readings = Vec::from_iter(effects.counters.iter().map(|(_, row)| row.reading));
    for ((key, row), increment) in effects.counters.iter_mut().zip(&plan.increments) {
        if let Some(raise) = increment.raise {
            let (value, held) = (row.reading.value().max(raise.least), row.reading.held());
            row.reading = Reading::new(value, row.reading.version()).with_held(held);
            effects.overwritten.insert(key.clone());
        }
    }
    // A draw's reading is not that of its counter's row.
    effects
        .counters
        .retain(|(key, row)| row.reading.version() != tables.row(key).reading.version());
    holds &= plan
        .tokens
        .iter()
        .all(|it| record_of(tables, &it.token).is_none())
        || bug == Some(Bug::UsedTokenIgnored);
    if !holds {
        return Reply::Missed;
    }
    let earlier = |it: &EarlierReading| {
        let last = readings[it.counter];
        Reading::new(
            (last.value() - it.units).max(it.least),
            last.version() - u64::from(it.versions),
        )
        .with_held(last.held() - it.held)
    };
    for token in &plan.tokens {
        let record = TokenRecord {
            fingerprint: token.fingerprint,
            outcome: TokenUse::new(None, token.readings.iter().map(earlier).collect()),
        };
        effects
            .tokens
            .insert(token.token.clone(), (record, token.life));
    }
    tables.store(&effects, now, Duration::ZERO);
    Reply::Readings(readings)
}

/// The new row, with its time to live if it is open. `None` is a miss.
fn reservation_after(
    planned: &PlannedReservation,
    stored: Option<ReservationRow>,
) -> Option<(ReservationRow, Option<Duration>)> {
    let (amount, open) = (planned.amount, ReservationState::Open);
    match planned.change {
        ReservationChange::Opens { ttl, on_expiry } => {
            let row = ReservationRow {
                amount,
                on_expiry,
                state: open,
            };
            stored.is_none().then_some((row, Some(ttl)))
        }
        ReservationChange::Ends(state) => {
            let row = stored.filter(|it| it.state == open && it.amount == amount)?;
            Some((ReservationRow { state, ..row }, None))
        }
    }
}

fn hold_of(tables: &Tables, writer: WriterId, key: &Key) -> Hold {
    let hold = tables.holds.get(&writer).and_then(|it| it.get(key));
    hold.copied().unwrap_or_default()
}

/// Adds the writer's row and its holds to the effects of a chunk's increments. `None` is a miss.
fn settle(
    tables: &Tables,
    id: WriterId,
    chunk: &NextChunk,
    effects: &mut Effects,
    bug: Option<Bug>,
) -> Option<()> {
    let mut row = tables.writers.get(&id)?.0.clone();
    let is_next = row.retired.is_none() && row.mark + 1 == chunk.number;
    let is_declined = row.declined == chunk.number && bug != Some(Bug::DeclineIgnored);
    (is_next && !is_declined && row.flushes_asked <= row.flushes_done).then_some(())?;
    (row.mark, row.tag, row.dropped) = (chunk.number, chunk.tag, Vec::new());
    effects.writer = Some(WriterChange {
        id,
        row,
        is_seen: true,
    });
    for new in &chunk.holds {
        let (key, Row { reading, .. }) = &mut effects.counters[new.counter];
        let old = hold_of(tables, id, key);
        let drawn = old.drawn.unwrap_or(0);
        let (value, held) = (
            reading.value().checked_add(drawn)?,
            (reading.held() - old.units).checked_add(new.units)?,
        );
        let version = reading.version() + u64::from(drawn > 0 || old.units != new.units);
        *reading =
            Reading::of((reading.exists() || drawn > 0).then_some(value), version).with_held(held);
        let fits = (new.totals[0]..=new.totals[1]).contains(&value.checked_add(held)?);
        ((fits || bug == Some(Bug::BoundsIgnored)) && (reading.exists() || held > 0))
            .then_some(())?;
        let (units, drawn) = (new.units, new.is_lent.then_some(0));
        effects.holds.push((id, key.clone(), Hold { units, drawn }));
    }
    Some(())
}

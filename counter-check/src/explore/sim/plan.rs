//! What a server does with a plan and with a look: sums and comparisons, and none of the rules.

use std::time::Duration;

use counter_core::{
    Reading, TokenUse,
    rules::{
        Bounds, EarlierReading, Effects, Member, Plan, Question, Row, Seen, TokenRecord, Wanted,
    },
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
    let answer = |Question { key, member, token }: &Question| {
        let row = tables.row(key);
        let member = member.clone().map(|member| Member {
            key: key.clone(),
            generation: row.generation,
            member,
        });
        Seen {
            reading: row.reading,
            is_member: member.is_some_and(|it| has_member(tables, &it)),
            token: token.as_ref().and_then(|it| record_of(tables, it)),
        }
    };
    questions.iter().map(answer).collect()
}

/// Stores all of the plan, or nothing.
pub fn apply(tables: &mut Tables, plan: &Plan, bug: Option<Bug>) -> Reply {
    let (mut effects, mut holds) = (Effects::default(), true);
    for increment in &plan.increments {
        let row = tables.row(&increment.key);
        let (held, version) = (row.reading.held(), row.reading.version());
        let Some(value) = row.reading.value().checked_add(increment.delta) else {
            return if plan.is_plain() {
                Reply::Overflow
            } else {
                Reply::Missed
            };
        };
        let fits = |it: Bounds| {
            let total = i128::from(value) + i128::from(held);
            (it.least..=it.most).contains(&value) && total <= it.most_with_held.into()
        };
        let bounds = increment.bounds.unwrap_or(Bounds::WIDEST);
        holds &= plan.is_plain() || fits(bounds) || bug == Some(Bug::BoundsIgnored);
        let reading = Reading::new(value, version + u64::from(increment.versions)).with_held(held);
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
    let readings = Vec::from_iter(effects.counters.iter().map(|(_, row)| row.reading));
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
            last.value() - it.units,
            last.version() - u64::from(it.versions),
        )
        .with_held(last.held())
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
    tables.store(&effects, Duration::ZERO, Duration::ZERO);
    Reply::Readings(readings)
}

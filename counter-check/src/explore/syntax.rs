//! Reads a scenario's text.

use std::{str::FromStr, time::Duration};

use counter_core::{
    Action, Batch, Error, Key, OnExpiry, ReservationStep, Result, settle::WriterId,
};

use super::{
    feed_step::FeedStep,
    scenario::{Client, NAME, Operation, PROCESSES, Scenario},
};

const MOST_OPERATIONS: usize = 40;
const MOST_SLEEP_MS: u64 = 60_000;
/// Longer than most schedules last.
const USUAL_TTL: Duration = Duration::from_secs(60);

impl FromStr for Scenario {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let clients = text.split(';').filter(|client| !client.trim().is_empty());
        let clients: Vec<Client> = clients.map(client).collect::<Result<_>>()?;
        let count: usize = clients.iter().map(|client| client.operations.len()).sum();
        if !(1..=MOST_OPERATIONS).contains(&count) {
            return Err(Error::invalid(format!(
                "the scenario has {count} operations; it needs from 1 to {MOST_OPERATIONS}"
            )));
        }
        Ok(Self { clients })
    }
}

fn client(text: &str) -> Result<Client> {
    let (head, operations) = text.split_once(':').unwrap_or_default();
    let name = head.trim().strip_prefix("first ");
    let is_named = |it: &&str| it.eq_ignore_ascii_case(name.unwrap_or(head).trim());
    let Some(process) = PROCESSES.iter().position(is_named) else {
        return Err(Error::invalid(format!(
            "{:?} must start with A, B, C, D, direct or copy, and a colon",
            text.trim()
        )));
    };
    let operation = |text: &str| {
        let words = Vec::from_iter(text.split_whitespace());
        Ok((words.join(" "), operation(&words)?))
    };
    Ok(Client {
        process,
        is_first: name.is_some(),
        operations: operations
            .split(',')
            .map(operation)
            .collect::<Result<_>>()?,
    })
}

fn operation(words: &[&str]) -> Result<Operation> {
    if let Some(step) = FeedStep::parse(words) {
        return Ok(Operation::Feed(step));
    }
    Ok(match words {
        ["flush"] => Operation::Flush,
        ["barrier"] => Operation::Barrier,
        ["maintain"] => Operation::Maintain,
        ["merge", from, to] if from != to => Operation::Merge(key(from)?, key(to)?),
        ["erase", member] => Operation::Erase((*member).into()),
        [end @ ("commit" | "rollback"), "record", id, delta] => Operation::RecordIn {
            key: key(id)?,
            delta: number(delta)?,
            commits: *end == "commit",
        },
        ["renew"] => Operation::Renew,
        ["age"] => Operation::Age,
        ["backup"] => Operation::Backup,
        ["restore"] => Operation::Restore,
        ["overwrite", id, value] => Operation::Overwrite(key(id)?, number(value)?),
        ["close"] => Operation::Close,
        ["retire", writer] => Operation::Retire(WriterId::new(number(writer)?)),
        ["heartbeat", writer] => Operation::Heartbeat(WriterId::new(number(writer)?)),
        ["sleep", milliseconds] => match number(milliseconds)? {
            short @ ..=MOST_SLEEP_MS => Operation::Sleep(Duration::from_millis(short)),
            _ => return Err(Error::invalid("a sleep lasts 60000 ms at most")),
        },
        ["record", id, delta] => Operation::Record(key(id)?, number(delta)?),
        ["read", ids @ ..] if !ids.is_empty() => {
            Operation::Read(ids.iter().map(|id| key(id)).collect::<Result<_>>()?)
        }
        [end @ ("commit" | "rollback"), words @ ..] => Operation::InTransaction {
            batch: batch(words)?,
            commits: *end == "commit",
        },
        _ => Operation::Apply(batch(words)?),
    })
}

fn batch(words: &[&str]) -> Result<Batch> {
    if let [words @ .., "token", token] = words {
        return Ok(batch(words)?.token(*token));
    }
    let mut parts = words.split(|word| *word == "+");
    parts.try_fold(Batch::new(), |batch, words| {
        let unknown = || Error::invalid(format!("{:?} is not an operation", words.join(" ")));
        Ok(match words {
            ["add", id, delta] => batch.add(&key(id)?, number(delta)?),
            ["add", id, delta, "cap", cap] => {
                batch.add_capped(&key(id)?, number(delta)?, number(cap)?)
            }
            ["add", id, delta, "floor", floor] => {
                batch.add_floored(&key(id)?, number(delta)?, number(floor)?)
            }
            ["join", id, member] => batch.join(&key(id)?, *member),
            ["join", id, member, "cap", cap] => batch.join_capped(&key(id)?, *member, number(cap)?),
            ["leave", id, member] => batch.leave(&key(id)?, *member),
            ["set", id, value] => batch.set(&key(id)?, number(value)?),
            ["remove", id] => batch.remove(&key(id)?),
            ["require", id, "max", max] => batch.require(&key(id)?, ..=number::<i64>(max)?),
            ["raise", id, at_least] => batch.raise(&key(id)?, number(at_least)?),
            [verb, id, name, rest @ ..] => {
                let step = step(verb, rest)?.ok_or_else(unknown)?;
                batch.then(
                    &key(id)?,
                    Action::Reservation {
                        id: (*name).into(),
                        step,
                    },
                )
            }
            _ => return Err(unknown()),
        })
    })
}

/// What follows the counter and the reservation's id. "Commit" is taken for transactions.
fn step(verb: &str, words: &[&str]) -> Result<Option<ReservationStep>> {
    use ReservationStep::*;
    let time = |word| number(word).map(Duration::from_millis);
    let (words, reserved) = match words {
        [words @ .., "of", amount] if matches!(verb, "settle" | "cancel") => {
            (words, Some(number(amount)?))
        }
        _ => (words, None),
    };
    Ok(Some(match (verb, words) {
        ("reserve", [amount, "cap", cap, terms @ ..]) => {
            let (terms, on_expiry) = match terms {
                [terms @ .., "charging"] => (terms, OnExpiry::Charge),
                _ => (terms, OnExpiry::Release),
            };
            let ttl = match terms {
                [] => USUAL_TTL,
                ["for", ttl] => time(ttl)?,
                _ => return Ok(None),
            };
            Reserve {
                amount: number(amount)?,
                cap: number(cap)?,
                ttl,
                on_expiry,
            }
        }
        ("settle", [actual]) => Commit {
            actual: Some(number(actual)?),
            reserved,
        },
        ("cancel", []) => Cancel { reserved },
        ("abandon", []) => Abandon,
        ("extend", [ttl]) => Extend { ttl: time(ttl)? },
        _ => return Ok(None),
    }))
}

fn key(id: &str) -> Result<Key> {
    Key::new(NAME, id)
}

fn number<T: FromStr>(word: &str) -> Result<T> {
    let not_a_number = |_| Error::invalid(format!("{word:?} is not a number that fits here"));
    word.parse().map_err(not_a_number)
}

//! Puts the rows of a look together. Those of one id follow each other in any order, and so do those
//! of one member.

use std::mem::replace;

use counter_core::{Batch, Error, Key, MinorUnits, Result};

use super::{
    differences::{Difference, Differences, WrongMember},
    statement::{BYTES, COUNTER, MEMBER, MEMBERS, NULL, OTHER, PENDING, Side},
};
use crate::{Recount, recount::Scope};

pub(super) struct Merger<'a> {
    recount: &'a Recount,
    differences: Differences,
    counter: Option<Difference>,
    /// That counter's latest member, and whether the query has given it.
    member: Option<(WrongMember, bool)>,
}

fn wrong(what: String) -> Error {
    Error::invalid(format!("the recount's query gives {what}"))
}

impl<'a> Merger<'a> {
    pub(super) fn new(recount: &'a Recount) -> Self {
        Self {
            recount,
            differences: Differences::new(),
            counter: None,
            member: None,
        }
    }

    pub(super) fn take(
        &mut self,
        (id, text, kind, number, version, other_writes): Side,
    ) -> Result<()> {
        let key = self.key(&id, kind)?;
        if (self.counter.as_ref()).is_some_and(|it| it.key != key.encoded()) {
            self.end_counter()?;
        }
        if (self.member.as_ref()).is_some_and(|(it, _)| it.member != text) {
            self.end_member()?;
        }
        let counter = self.counter.get_or_insert_with(|| Difference {
            key: key.encoded().to_owned(),
            version,
            other_writes,
            position: self.differences.members.end(),
            ..Difference::default()
        });
        let unseen = |member| {
            let joined = None;
            (WrongMember { member, joined }, false)
        };
        match kind {
            COUNTER => {
                counter.value += i128::from(number);
                (counter.version, counter.other_writes) = (version, other_writes);
            }
            PENDING => counter.value += i128::from(number),
            MEMBERS => counter.members = number.cast_unsigned(),
            MEMBER => self.member.get_or_insert(unseen(text)).0.joined = Some(number),
            _ if self.recount.has_members => {
                check_member(&key, &text, number)?;
                (counter.has_row, counter.true_value) = (true, counter.true_value + 1);
                let (seen, has_row) = self.member.get_or_insert(unseen(text));
                if replace(has_row, true) {
                    let member = &seen.member;
                    return Err(wrong(format!(
                        "more than one row for the member {member:?} of {key}"
                    )));
                }
            }
            _ => {
                if replace(&mut counter.has_row, true) {
                    return Err(wrong(format!("more than one row for {key}")));
                }
                let whole = MinorUnits::new(0)?.parse(&text);
                counter.true_value = whole.map_err(|_| {
                    wrong(format!("{text:?} for {key}, which is no 64-bit integer"))
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Differences> {
        self.end_counter().map(|()| self.differences)
    }

    fn key(&self, id: &str, kind: i64) -> Result<Key> {
        let selection = match &self.recount.scope {
            Scope::Key(key) => return Ok(key.clone()),
            Scope::Selection(selection) => selection,
        };
        check_type("id", id, kind)?;
        let (name, period, prefix) = selection.parts();
        let key = Key::from_parts(name, period, id);
        let key = key.map_err(|error| wrong(format!("a bad id: {}", error.message())))?;
        match selection.contains(&key) {
            true => Ok(key),
            false => Err(wrong(format!(
                "the id {id:?}, without the prefix {prefix:?}"
            ))),
        }
    }

    fn end_member(&mut self) -> Result<()> {
        if let (Some((member, has_row)), Some(counter)) = (self.member.take(), &mut self.counter)
            && has_row != member.joined.is_some()
        {
            counter.wrong.note(&member);
            self.differences.members.push(&member)?;
        }
        Ok(())
    }

    fn end_counter(&mut self) -> Result<()> {
        self.end_member()?;
        let differs = |it: &Difference| it.missing() != 0 || it.wrong.count() > 0;
        let different = self.counter.take().filter(differs);
        (different.iter()).try_for_each(|it| self.differences.push(it))
    }
}

fn check_member(key: &Key, member: &str, kind: i64) -> Result<()> {
    check_type("member", member, kind)?;
    let valid = Batch::new().join(key, member).validate();
    valid.map_err(|error| wrong(format!("a bad member of {key}: {}", error.message())))
}

/// Refuses an id or a member whose text may not be the one that the application counts under.
fn check_type(what: &str, text: &str, kind: i64) -> Result<()> {
    Err(wrong(match kind {
        NULL => format!("a NULL {what}, which cannot be counted; leave those rows out"),
        BYTES => format!("{what}s of bytes; encode them as the application does"),
        OTHER if text.parse::<f64>().is_ok() && text.contains(['.', 'e', 'E']) => format!(
            "the {what} {text}, a number that can be written in several ways; cast it to an integer or to text"
        ),
        _ => return Ok(()),
    }))
}

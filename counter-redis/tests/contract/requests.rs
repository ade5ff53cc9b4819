//! Random requests that keep to the port's rules.

use std::{collections::BTreeSet, time::Duration};

use counter_check::explore::SimulatedPartition;
use counter_core::{Key, Reading, StoreId, limits::ID_BYTES, rules::Row};
use counter_redis::partitioned::{
    Bytes, Change, Range, Read, Request, Writes,
    names::{self, FLOOR, Table},
    rows::{CounterRow, Fields},
};
use fastrand::Rng;

use crate::{
    pair::STORE_ID,
    plans::{self, is_rare, number, text, unsigned},
};

/// What ids are made of: characters that mean something to Lua's patterns or to Redis's ranges, and
/// ones that a locale sorts otherwise than their bytes.
const LETTERS: [&str; 12] = [
    "a",
    "B",
    "b",
    "0",
    " ",
    "%",
    "[",
    "(",
    "-",
    "\u{1}",
    "é",
    "\u{10ffff}",
];

pub struct Requests(Rng);

fn change(change: Change) -> Request {
    Request {
        change: Some(change),
        ..Request::default()
    }
}

impl Requests {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    fn several<T>(&mut self, most: usize, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(..=most)).map(|_| item(self)).collect()
    }

    /// One of a few, so that requests meet.
    fn key(&mut self) -> Key {
        Key::new(["n", "n_"][self.0.usize(..2)], text(&mut self.0)).unwrap()
    }

    fn keys(&mut self) -> Vec<Key> {
        let mut keys = BTreeSet::from_iter(self.several(2, Self::key));
        keys.insert(self.key());
        keys.into_iter().collect()
    }

    /// Many are the start of another, and some are as long as an id can be.
    fn awkward_key(&mut self) -> Key {
        let mut id = String::from_iter(
            (0..self.0.usize(1..7)).map(|_| LETTERS[self.0.usize(..LETTERS.len())]),
        );
        if self.0.u8(..10) == 0 {
            id.insert_str(
                self.0.usize(..2) * id.len(),
                &"z".repeat(ID_BYTES - id.len()),
            );
        }
        let period = ["", "2026-01-31"][self.0.usize(..2)];
        Key::from_parts(["n", "n_"][self.0.usize(..2)], period, &id).unwrap()
    }

    fn row_name(&mut self, model: &SimulatedPartition) -> Bytes {
        let stored = self.0.choice(model.rows.keys()).filter(|_| self.0.bool());
        stored
            .cloned()
            .unwrap_or_else(|| names::counter(&self.key()))
    }

    /// Never that of a page, which is the script's own.
    fn entry_name(&mut self, model: &SimulatedPartition) -> Bytes {
        let stored = self
            .0
            .choice(&model.entries)
            .filter(|it| it[0] == 0 && self.0.bool());
        stored
            .cloned()
            .unwrap_or_else(|| names::member(&self.key(), 0, &text(&mut self.0)))
    }

    fn range(&mut self, model: &SimulatedPartition) -> Range {
        let (from, to) = (self.entry_name(model), self.entry_name(model));
        match self.0.bool() {
            true => Range::under(from[..self.0.usize(2..=from.len())].into()),
            false => Range { from, to },
        }
    }

    pub fn range_of_counters(&mut self, model: &SimulatedPartition) -> Range {
        let (name, other) = (
            self.0.choice(&model.index).unwrap(),
            names::counter(&self.awkward_key()),
        );
        match self.0.bool() {
            true => Range::under(name[..self.0.usize(1..=name.len())].into()),
            false => Range {
                from: name.min(&other).clone(),
                to: name.max(&other).clone(),
            },
        }
    }

    fn read(&mut self, model: &SimulatedPartition) -> Read {
        match self.0.u8(..5) {
            0 => Read::Rows(self.several(4, |it| it.row_name(model))),
            1 => Read::Entries(self.several(4, |it| it.entry_name(model))),
            2 => Read::Members(self.several(4, |it| (it.key(), text(&mut it.0)))),
            3 => Read::Count(self.range(model)),
            _ => {
                let limit = [0, 1, 3, usize::MAX][self.0.usize(..4)];
                Read::Listed(self.several(3, |it| it.range(model)), limit)
            }
        }
    }

    /// In the lower half of a `u64`, so that no run can reach its end.
    fn version(&mut self) -> u64 {
        unsigned(&mut self.0) as u64
    }

    fn counter_row(&mut self, exists: bool) -> CounterRow {
        let value = exists.then(|| number(&mut self.0));
        let [held, charged] =
            [(); 2].map(|()| unsigned(&mut self.0) * i64::from(self.0.u8(..3) == 0));
        CounterRow {
            row: Row {
                reading: Reading::of(value, self.version()).with_held(held),
                generation: [0, 0, self.version()][self.0.usize(..3)],
                charged,
            },
            since: Duration::from_millis(self.0.u64(..1 << 45)),
            is_overwritten: self.0.bool(),
        }
    }

    fn writes(&mut self, model: &SimulatedPartition) -> Writes {
        let mut writes = Writes {
            is_counted: self.0.bool(),
            makes_room: self.0.bool(),
            ..Writes::default()
        };
        for key in self.keys() {
            let (name, exists) = (names::counter(&key), self.0.bool());
            writes.put_counter(&key, &self.counter_row(exists), model.index.contains(&name));
            if self.0.u8(..3) == 0 {
                writes.rows.insert(name.clone(), None);
                writes.index.insert(name, false);
            }
        }
        for _ in 0..self.0.usize(..4) {
            writes.entries.insert(self.entry_name(model), self.0.bool());
            (writes.rows).insert(names::reservation(&self.key(), &text(&mut self.0)), None);
        }
        let bytes = self.0.bool().then(|| self.several(300, |it| it.0.u8(..)));
        writes.put_listed(Table::Marks.name(&[&[self.0.u8(250..)]]), bytes);
        if self.0.u8(..10) == 0 {
            (writes.rows).insert(FLOOR.into(), Some(self.version().to_be_bytes().into()));
        }
        writes
    }

    fn part(&mut self, model: &SimulatedPartition) -> Change {
        let mark = Table::WritersMarks.name(&[&self.0.u64(..40).to_be_bytes()]);
        let stored = model.rows.get(&mark).map(|it| Fields(it).number().unwrap());
        let number = match stored {
            Some(stored) if !is_rare(&mut self.0) => (stored + self.0.u64(..4)).saturating_sub(1),
            _ => self.version(),
        };
        let keys = self.keys().into_iter();
        let deltas = keys.map(|key| {
            (
                key.clone(),
                plans::delta(&mut self.0, model.row(&key).reading.value()),
            )
        });
        Change::Part {
            mark,
            number: number.max(1),
            deltas: deltas.collect(),
        }
    }

    pub fn next(&mut self, model: &SimulatedPartition) -> Request {
        let mut request = match self.0.u8(..10) {
            0 => Request::default(),
            1..3 => change(Change::Writes(self.writes(model))),
            3..5 => change(self.part(model)),
            _ => {
                let keys = self.keys();
                change(Change::Plan {
                    plan: plans::plan(&mut self.0, model, keys),
                    token_retention: plans::life(&mut self.0),
                    reservation_retention: plans::life(&mut self.0),
                })
            }
        };
        request.store = Some(if is_rare(&mut self.0) {
            StoreId::new(7)
        } else {
            STORE_ID
        });
        request.reads = self.several(2, |it| it.read(model));
        for name in self.several(2, |it| it.row_name(model)) {
            let row = model.rows.get(&name).cloned();
            let others = [
                None,
                Some(Vec::new()),
                row.clone().map(|it| [&it[..], b"\0"].concat()),
            ];
            let row = if is_rare(&mut self.0) {
                self.0.choice(others).unwrap()
            } else {
                row
            };
            request.expected_rows.insert(name, row);
        }
        for name in self.several(2, |it| it.entry_name(model)) {
            let is_there = model.entries.contains(&name) != is_rare(&mut self.0);
            request.expected_entries.insert(name, is_there);
        }
        request.owner = [0, 1, 1 << 53, (1 << 53) + 1][self.0.usize(..4)];
        if request.owner != 0 && self.0.u8(..10) == 0 {
            request.leases = self.keys().iter().map(names::counter).collect();
        }
        request
    }

    /// Makes so many counters, in one of the three ways.
    pub fn new_counters(&mut self, model: &SimulatedPartition, count: usize) -> Request {
        let mut keys = BTreeSet::new();
        while keys.len() < count {
            keys.extend(Some(self.awkward_key()).filter(|it| !model.row(it).reading.exists()));
        }
        let (keys, mut writes) = (keys.into_iter(), Writes::default());
        change(match self.0.u8(..3) {
            0 => Change::Part {
                mark: Table::WritersMarks.name(&[&self.0.u64(..).to_be_bytes()]),
                number: 1,
                deltas: keys.map(|key| (key, 1)).collect(),
            },
            1 => Change::Plan {
                plan: counter_core::rules::Plan {
                    increments: keys
                        .map(|key| counter_core::rules::Increment::plain(key, 1))
                        .collect(),
                    ..Default::default()
                },
                token_retention: Duration::ZERO,
                reservation_retention: Duration::ZERO,
            },
            _ => {
                keys.for_each(|key| writes.put_counter(&key, &self.counter_row(true), false));
                Change::Writes(writes)
            }
        })
    }

    /// Deletes a run of counters, which empties whole pages, and a few others.
    pub fn removals(&mut self, model: &SimulatedPartition) -> Request {
        let run = model.index.iter().skip(self.0.usize(..model.index.len()));
        let mut names = Vec::from_iter(run.take(self.0.usize(..600)).cloned());
        names.extend(self.several(60, |it| it.0.choice(&model.index).unwrap().clone()));
        Self::removal_of(&names)
    }

    pub fn removal_of(names: &[Bytes]) -> Request {
        change(Change::Writes(Writes {
            rows: names.iter().map(|it| (it.clone(), None)).collect(),
            index: names.iter().map(|it| (it.clone(), false)).collect(),
            ..Writes::default()
        }))
    }
}

//! A request in MessagePack, as `start.lua` takes it apart.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{
    Key, OnExpiry, TokenUse,
    rules::{
        Bounds, Increment, NewToken, Plan, PlannedReservation, ReservationChange, ReservationState,
        TokenRecord,
    },
};
use rmp::encode::{self, ByteBuf};

use crate::partitioned::{Bytes, Change, Read, Request, Writes, names, rows};

/// Writing to memory cannot fail.
struct Packer(ByteBuf);

impl Packer {
    fn list(&mut self, length: usize) -> &mut Self {
        let _ = encode::write_array_len(&mut self.0, length as u32);
        self
    }

    /// As a string, since Redis reads no other kind of bytes.
    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let _ = encode::write_str_len(&mut self.0, bytes.as_ref().len() as u32);
        self.0.as_mut_vec().extend_from_slice(bytes.as_ref());
        self
    }

    fn flag(&mut self, flag: bool) -> &mut Self {
        let _ = encode::write_bool(&mut self.0, flag);
        self
    }

    /// For numbers that a double holds exactly.
    fn small(&mut self, number: i64) -> &mut Self {
        let _ = encode::write_sint(&mut self.0, number);
        self
    }

    fn halves(&mut self, number: i64) -> &mut Self {
        self.small(number >> 32).small(number & 0xffff_ffff)
    }

    fn milliseconds(&mut self, time: Duration) -> &mut Self {
        self.small(time.as_millis() as i64)
    }

    /// Lua counts from 1.
    fn index(&mut self, index: usize) -> &mut Self {
        self.small(index as i64 + 1)
    }

    /// A flat list, to which `pack` adds `stride` values for each item.
    fn all<T>(
        &mut self,
        items: impl Iterator<Item = T> + Clone,
        stride: usize,
        mut pack: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.list(stride * items.clone().count());
        items.fold(self, |packer, item| pack(packer, item))
    }

    fn names(&mut self, names: impl Iterator<Item = impl AsRef<[u8]>> + Clone) -> &mut Self {
        self.all(names, 1, Self::bytes)
    }

    fn read(&mut self, read: &Read) -> &mut Self {
        match read {
            Read::Rows(names) => self.list(2).bytes("rows").names(names.iter()),
            Read::Entries(names) => self.list(2).bytes("entries").names(names.iter()),
            Read::Members(members) => (self.list(3).bytes("members"))
                .names(members.iter().map(|it| it.0.encoded()))
                .names(members.iter().map(|it| &it.1)),
            Read::Listed(ranges, limit) => (self.list(3).bytes("listed"))
                .all(ranges.iter(), 2, |to, it| to.bytes(&it.from).bytes(&it.to))
                .small((*limit).min(i32::MAX as usize) as i64),
            Read::Count(range) => (self.list(3).bytes("count").bytes(&range.from)).bytes(&range.to),
            Read::Counters(range, pages) => (self.list(4).bytes("counters").bytes(&range.from))
                .bytes(&range.to)
                .small(*pages as i64),
        }
    }

    fn writes(&mut self, writes: &Writes) -> &mut Self {
        fn those(names: &BTreeMap<Bytes, bool>, are: bool) -> impl Iterator<Item = &Bytes> + Clone {
            names.iter().filter(move |it| *it.1 == are).map(|it| it.0)
        }
        let puts = (writes.rows.iter()).filter_map(|(name, row)| Some((name, row.as_ref()?)));
        (self.list(8).bytes("writes"))
            .all(puts, 2, |to, (name, row)| to.bytes(name).bytes(row))
            .names(
                writes
                    .rows
                    .iter()
                    .filter(|it| it.1.is_none())
                    .map(|it| it.0),
            )
            .all(those(&writes.entries, true), 2, |to, it| {
                to.bytes("0").bytes(it)
            })
            .names(those(&writes.entries, false))
            .names(those(&writes.index, true))
            .names(those(&writes.index, false))
            .flag(writes.is_counted)
    }

    fn part(&mut self, mark: &[u8], number: u64, deltas: &[(Key, i64)]) -> &mut Self {
        (self.list(5).bytes("part"))
            .names(deltas.iter().map(|it| it.0.encoded()))
            .all(deltas.iter(), 2, |to, it| to.halves(it.1))
            .bytes(mark)
            .bytes(number.to_be_bytes())
    }

    fn plan(&mut self, plan: &Plan, token_life: Duration, retention: Duration) -> &mut Self {
        (self.list(8).bytes("plan"))
            .names(plan.increments.iter().map(|it| it.key.encoded()))
            .all(plan.increments.iter(), 4, Self::increment)
            .all(plan.joins.iter(), 2, |to, it| to.index(it.0).bytes(&it.1))
            .all(plan.leaves.iter(), 2, |to, it| to.index(it.0).bytes(&it.1))
            .all(plan.reservations.iter(), 1, |to, it| {
                to.reservation(it, retention)
            })
            .names(plan.tokens.iter().map(|it| names::token(&it.token)))
            .all(plan.tokens.iter(), 1, |to, it| to.token(it, token_life))
    }

    fn increment(&mut self, increment: &Increment) -> &mut Self {
        self.halves(increment.delta)
            .small(increment.versions.into());
        let Some(bounds) = increment.bounds else {
            return self.flag(false);
        };
        let Bounds {
            least,
            most,
            most_with_held,
            least_held,
            most_held,
        } = bounds;
        self.list(if increment.raise.is_some() { 15 } else { 13 });
        let numbers = [
            increment.held,
            least,
            most,
            most_with_held,
            least_held,
            most_held,
        ];
        (numbers.into_iter().fold(&mut *self, Self::halves)).flag(increment.must_exist);
        (increment.raise.iter()).fold(self, |to, raise| to.halves(raise.least))
    }

    fn reservation(&mut self, planned: &PlannedReservation, retention: Duration) -> &mut Self {
        let (state, charges, life) = match planned.change {
            ReservationChange::Opens { ttl, on_expiry } => {
                (ReservationState::Open, on_expiry == OnExpiry::Charge, ttl)
            }
            ReservationChange::Ends(state) => (state, false, retention),
        };
        (self.list(6).index(planned.counter).bytes(&planned.id))
            .bytes(planned.amount.to_be_bytes())
            .bytes([state as u8])
            .bytes([u8::from(charges)])
            .milliseconds(life)
    }

    fn token(&mut self, token: &NewToken, usual_life: Duration) -> &mut Self {
        let record = TokenRecord {
            fingerprint: token.fingerprint,
            outcome: TokenUse::new(None, Vec::new()),
        };
        (self.list(2 + 8 * token.readings.len()))
            .milliseconds(token.life.unwrap_or(usual_life))
            .bytes(&rows::encode_token(&record, Duration::ZERO)[6..]);
        token.readings.iter().fold(self, |to, it| {
            (to.index(it.counter).halves(it.units).halves(it.least))
                .halves(it.held)
                .small(it.versions.into())
        })
    }
}

pub(super) fn encode(request: &Request) -> Bytes {
    let mut to = Packer(ByteBuf::with_capacity(256));
    match request.store {
        Some(id) => to.bytes(id.get().to_be_bytes()),
        None => to.flag(false),
    };
    (to.bytes(request.owner.to_be_bytes()))
        .names(request.expected_rows.keys())
        .all(request.expected_rows.values(), 1, |to, row| match row {
            Some(row) => to.bytes(row),
            None => to.flag(false),
        })
        .names(request.expected_entries.keys())
        .all(request.expected_entries.values().copied(), 1, Packer::flag)
        .names(request.leases.iter())
        .all(request.reads.iter(), 1, Packer::read);
    match &request.change {
        None => to.flag(false),
        Some(Change::Writes(writes)) => to.writes(writes),
        Some(Change::Part {
            mark,
            number,
            deltas,
        }) => to.part(mark, *number, deltas),
        Some(Change::Plan {
            plan,
            token_retention,
            reservation_retention,
        }) => to.plan(plan, *token_retention, *reservation_retention),
    };
    to.0.into_vec()
}

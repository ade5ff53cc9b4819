//! Tells the requests to a partition, and its replies, in plain words.

use counter_redis::partitioned::{
    Bytes, Change, Read, Reply, Request, Status,
    names::{self, Table},
    rows::Fields,
};

pub fn request(partition: u16, request: &Request) -> String {
    let what = match (&request.change, request.reads.first()) {
        (Some(Change::Plan { plan, .. }), _) => {
            let deltas = plan.increments.iter().map(|it| (&it.key, it.delta));
            format!("guarded commit of {}", sums(deltas))
        }
        (Some(Change::Part { number, deltas, .. }), _) => {
            let deltas = sums(deltas.iter().map(|it| (&it.0, it.1)));
            format!("part of flush {number} ({deltas})")
        }
        (Some(Change::Writes(writes)), _) => {
            let names = writes.rows.keys().chain(writes.entries.keys());
            format!("write of {}", things(names))
        }
        (None, Some(Read::Rows(names) | Read::Entries(names))) => {
            let leasing = ["leasing ", ""][usize::from(request.leases.is_empty())];
            format!("{leasing}read of {}", things(names.iter()))
        }
        (None, Some(Read::Listed(ranges, _))) => {
            format!("search for {}", things(ranges.iter().map(|it| &it.from)))
        }
        (None, Some(_)) => "read of the counters".into(),
        (None, None) if request.owner != 0 => "release of its leases".into(),
        (None, None) => "read of the time".into(),
    };
    format!("{what} in partition {partition}")
}

pub fn reply(reply: &Reply) -> &'static str {
    match reply.status {
        Status::Done => "",
        Status::Changed => "what it had read has changed",
        Status::Missed => "its guard does not hold",
        Status::Leased => "leased",
        Status::NoStore | Status::OtherStore => "it is not of this store",
    }
}

fn sums(deltas: impl Iterator<Item = (impl std::fmt::Display, i64)>) -> String {
    Vec::from_iter(deltas.map(|(key, delta)| format!("{key} {delta:+}"))).join(", ")
}

fn things<'a>(names: impl Iterator<Item = &'a Bytes>) -> String {
    let mut things = Vec::from_iter(names.filter_map(|it| thing(it)));
    things.sort_unstable();
    things.dedup();
    match things.is_empty() {
        true => "its own records".into(),
        false => things.join(", "),
    }
}

fn thing(name: &[u8]) -> Option<String> {
    if name >= names::FIRST_PAGE {
        return Fields(name).key().ok().map(|it| it.to_string());
    }
    let tables = [
        (Table::Members, "a member"),
        (Table::Tokens, "a token"),
        (Table::Reservations, "a reservation"),
        (Table::Deadlines, "a reservation"),
        (Table::Writers, "a writer's row"),
        (Table::Consumers, "the feed's consumer"),
        (Table::Marks, "the feed's marks"),
    ];
    let is_its = |(table, _): &(Table, _)| table.under(&[]).contains(name);
    tables.into_iter().find(is_its).map(|it| it.1.into())
}

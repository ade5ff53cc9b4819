//! What a transaction has read and means to write, in each partition.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use counter_core::{Consumer, Key, commit::Step};
use futures_util::future::join_all;

use super::{
    link::Link,
    port::{Bytes, Change, Found, Read, Request, Writes},
};

/// A session. One that keeps to a partition is atomic. One for the whole store commits in each
/// partition by itself, and serves steps that can be repeated, such as maintenance.
pub(super) struct Transaction {
    pub(super) link: Arc<Link>,
    /// The partition that it keeps to, and in which its tokens are.
    pub(super) home: Option<u16>,
    pub(super) is_open: bool,
    /// How many members a move has read.
    pub(super) moved_members: usize,
    owner: u64,
    parts: BTreeMap<u16, Part>,
}

#[derive(Default)]
pub(super) struct Part {
    pub(super) rows: BTreeMap<Bytes, Option<Bytes>>,
    pub(super) entries: BTreeMap<Bytes, bool>,
    pub(super) leases: Vec<Bytes>,
    /// The server's time, and the version floor, at the last read.
    pub(super) now: Duration,
    pub(super) floor: u64,
    pub(super) writes: Option<Writes>,
}

impl Part {
    pub(super) fn row(&self, name: &[u8]) -> Option<&[u8]> {
        self.rows.get(name)?.as_deref()
    }

    pub(super) fn writes(&mut self) -> &mut Writes {
        self.writes.get_or_insert_with(Writes::nothing)
    }
}

impl Transaction {
    pub(super) fn new(link: Arc<Link>, home: Option<u16>) -> Self {
        Self {
            link,
            home,
            is_open: false,
            moved_members: 0,
            owner: 0,
            parts: BTreeMap::new(),
        }
    }

    pub(super) fn partition(&self, key: &Key) -> u16 {
        (self.home).unwrap_or_else(|| self.link.identity.partitions.of(key))
    }

    pub(super) fn partition_of_consumer(&self, consumer: &Consumer) -> u16 {
        self.link.identity.partitions.of_id(consumer.id())
    }

    pub(super) fn partitions_of_tokens(&self) -> std::ops::Range<u16> {
        let all = 0..self.link.identity.partitions.count();
        self.home.map_or(all, |home| home..home + 1)
    }

    pub(super) fn part(&mut self, partition: u16) -> &mut Part {
        self.parts.entry(partition).or_default()
    }

    pub(super) fn part_of(&mut self, key: &Key) -> &mut Part {
        self.part(self.partition(key))
    }

    pub(super) fn parts(&mut self) -> impl Iterator<Item = &mut Part> {
        self.parts.values_mut()
    }

    /// Reads, provided that all which it has read before is unchanged. So everything that it knows of
    /// a partition was true at one moment, and a refusal needs no commit.
    pub(super) async fn fetch(&mut self, reads: BTreeMap<u16, Read>) -> Step<Vec<(u16, Found)>> {
        let mut requests = Vec::with_capacity(reads.len());
        for (partition, read) in reads {
            if self.owner == 0 && !self.part(partition).leases.is_empty() {
                self.owner = (self.link.ports.unique)();
            }
            let (owner, part) = (self.owner, self.part(partition));
            let request = Request {
                expected_rows: part.rows.clone(),
                expected_entries: part.entries.clone(),
                owner,
                leases: part.leases.clone(),
                reads: vec![read],
                ..Request::default()
            };
            requests.push((partition, request));
        }
        let link = &self.link;
        let send =
            |(partition, request)| async move { (partition, link.send(partition, request).await) };
        let mut found = Vec::with_capacity(requests.len());
        for (partition, reply) in join_all(requests.into_iter().map(send)).await {
            let (reply, part) = (reply?, self.part(partition));
            part.now = reply.now;
            part.floor = reply.floor;
            found.push((partition, reply.into_first()));
        }
        Ok(found)
    }

    /// Reads these rows, which must then stay as they are.
    pub(super) async fn fetch_rows(&mut self, names: Vec<(u16, Bytes)>) -> Step<()> {
        let mut names = by_partition(names);
        let reads = names.iter().map(|(at, it)| (*at, Read::Rows(it.clone())));
        for (partition, found) in self.fetch(reads.collect()).await? {
            let names = names.remove(&partition).into_iter().flatten();
            self.part(partition).rows.extend(names.zip(found));
        }
        Ok(())
    }

    /// Sends the writes if it is to commit, and gives up its leases either way.
    pub(super) async fn end(&mut self, commits: bool) -> Step<()> {
        (self.is_open, self.moved_members) = (false, 0);
        let (link, owner) = (&self.link, self.owner);
        let end = |(partition, part): (u16, Part)| async move {
            let mut request = Request {
                owner,
                ..Request::default()
            };
            if let Some(writes) = part.writes.filter(|_| commits) {
                (request.expected_rows, request.expected_entries) = (part.rows, part.entries);
                request.change = Some(Change::Writes(writes));
                return link.send(partition, request).await.map(drop);
            }
            if !part.leases.is_empty() {
                // If this fails, the leases run out by themselves.
                let _ = link.send(partition, request).await;
            }
            Ok(())
        };
        let ended = join_all(mem::take(&mut self.parts).into_iter().map(end)).await;
        ended.into_iter().collect()
    }
}

pub(super) fn by_partition<T>(items: impl IntoIterator<Item = (u16, T)>) -> BTreeMap<u16, Vec<T>> {
    let mut parts = BTreeMap::<_, Vec<T>>::new();
    for (partition, item) in items {
        parts.entry(partition).or_default().push(item);
    }
    parts
}

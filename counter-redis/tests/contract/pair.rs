//! A real partition and a simulated one, which get the same requests.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use counter_check::{
    explore::SimulatedPartition,
    servers::{Kind, shared_url, unique_prefix},
};
use counter_core::StoreId;
use counter_redis::{
    RedisStore,
    partitioned::{
        Bytes, Change, Found, Range, Read, Reply, Request, Server, Status, Writes,
        names::{FIRST_PAGE, FLOOR, STORE},
    },
};
use redis::Commands;

pub const STORE_ID: StoreId = StoreId::new(u128::MAX - 7);
/// The store has only partition 0, so its own maintenance never comes here.
const PARTITION: u16 = 1;

pub struct Pair {
    pub model: SimulatedPartition,
    /// Changes each request on its way to the script.
    pub distort: fn(&mut Request),
    script: Arc<dyn Server>,
    connection: redis::Connection,
    /// The store's own keys, and then the partition's entries and rows.
    keys: [Vec<String>; 2],
    _store: RedisStore,
}

impl Pair {
    pub async fn open(kind: Kind) -> Self {
        let (url, prefix) = (shared_url(kind), unique_prefix());
        let config = counter_redis::RedisConfig::new(&url).table_prefix(&prefix);
        let store = RedisStore::open(config).await.unwrap();
        let mut pair = Self {
            model: SimulatedPartition::default(),
            distort: |_| {},
            script: store.protocol_server(),
            connection: redis::Client::open(url).unwrap().get_connection().unwrap(),
            keys: Default::default(),
            _store: store,
        };
        let pattern = format!("{prefix}*");
        pair.keys[0] = pair.connection.keys(&pattern).unwrap();
        pair.make().await;
        pair.keys[1] = pair.connection.keys(&pattern).unwrap();
        let [others, own] = &mut pair.keys;
        own.retain(|it| !others.contains(it));
        own.sort();
        pair
    }

    async fn make(&mut self) {
        let rows = [
            (STORE, STORE_ID.get().to_be_bytes().into()),
            (FLOOR, vec![0; 8]),
        ];
        let writes = Writes {
            rows: rows.map(|(name, row)| (name.into(), Some(row))).into(),
            entries: [(FIRST_PAGE.into(), true)].into(),
            ..Writes::default()
        };
        for (store, status) in [(Some(STORE_ID), Status::NoStore), (None, Status::Done)] {
            let request = Request {
                store,
                change: Some(Change::Writes(writes.clone())),
                ..Request::default()
            };
            assert_eq!(self.run(&request).await.unwrap().status, status);
        }
    }

    /// The replies of the script and of the model, which goes by the server's clock.
    async fn ask(&mut self, request: &Request) -> [Reply; 2] {
        let mut sent = request.clone();
        (self.distort)(&mut sent);
        let real = self.script.run(PARTITION, &sent).await.unwrap();
        let simulated = self.model.run(request, real.now);
        [real, simulated]
    }

    pub async fn run(&mut self, request: &Request) -> Result<Reply, String> {
        let [mut real, simulated] = self.ask(request).await;
        for (read, found) in request.reads.iter().zip(&mut real.found) {
            // The port promises only some value for an entry.
            if let Read::Entries(_) | Read::Members(_) = read {
                found.iter_mut().flatten().for_each(Vec::clear);
            }
        }
        match real == simulated {
            true => Ok(real),
            false => Err(format!(
                "for {request:?}\nthe script answers {real:?}\nand the model {simulated:?}"
            )),
        }
    }

    /// Pages are the script's own affair, so only what a whole walk finds is compared.
    pub async fn compare_walk(&mut self, range: Range, pages: usize) -> Result<(), String> {
        let within = |found: &Found, range: &Range| {
            let counters = found[1..].chunks(2).map(<[_]>::to_vec);
            Vec::from_iter(counters.filter(|it| range.contains(it[0].as_ref().unwrap())))
        };
        let (mut rest, mut real, mut simulated) = (Some(range.clone()), Vec::new(), None);
        while let Some(range) = rest {
            let request = Request {
                reads: vec![Read::Counters(range.clone(), pages)],
                ..Request::default()
            };
            let reply = self.script.run(PARTITION, &request).await.unwrap();
            real.extend(within(&reply.found[0], &range));
            simulated.get_or_insert_with(|| {
                within(&self.model.run(&request, reply.now).found[0], &range)
            });
            rest = reply.found[0][0]
                .clone()
                .map(|from| Range { from, ..range });
        }
        real.sort_unstable();
        match Some(real) == simulated {
            true => Ok(()),
            false => Err(format!("the index differs in {range:?}")),
        }
    }

    /// Returns how many pages the script's index has.
    pub async fn compare_contents(&mut self) -> Result<usize, String> {
        self.compare_walk(Range::of_counters(&[]), 50).await?;
        let [entries, rows] = &self.keys[1][..] else {
            return Err(format!("the partition has the keys {:?}", self.keys[1]));
        };
        let mut entries: BTreeSet<Bytes> = self.connection.zrange(entries, 0, -1).unwrap();
        let mut rows: BTreeMap<Bytes, Bytes> = self.connection.hgetall(rows).unwrap();
        let pages = entries.split_off(FIRST_PAGE);
        entries.extend(pages.get(FIRST_PAGE).cloned());
        let pages_rows = pages.iter().map(|it| [b"\0p", &it[..]].concat());
        for own in pages_rows.chain([b"\0#changes".into(), b"\0#leases".into()]) {
            rows.remove(&own);
        }
        let names = || rows.keys().chain(self.model.rows.keys());
        let differing = (names().find(|it| rows.get(*it) != self.model.rows.get(*it)))
            .or(entries.symmetric_difference(&self.model.entries).next());
        match differing {
            Some(name) => Err(format!("the contents differ at {}", name.escape_ascii())),
            None => Ok(pages.len()),
        }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        let _: redis::RedisResult<()> = self.connection.del(self.keys.concat());
    }
}

//! What befalls one client's connections. Each fault tells whether it fired.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    cell::Cell,
    failure::Failure,
    fault::Fault,
    site::Access,
    subject::Database,
    times::{FLUSH_INTERVAL, STRIKE_PATIENCE, within},
};
use crate::servers::{Fired, Proxy};

pub fn strike(cell: &Cell, client: &Access, fault: Fault, hold: Duration) -> Result<bool, Failure> {
    let (database, redis) = (client.database.as_ref(), client.redis.as_ref());
    let drop_reply =
        |trap: &dyn Fn(&Proxy)| through(database, trap, Duration::ZERO, |it| it.dropped_replies);
    match fault {
        Fault::Delay => {
            redis.inspect(|proxy| proxy.delay(hold / 10));
            let delay = |proxy: &Proxy| proxy.delay(hold / 10);
            let fired = through(database, delay, hold, |it| it.delayed);
            redis.inspect(|proxy| proxy.heal());
            fired
        }
        Fault::Partition => through(database, Proxy::partition, hold, |it| it.held),
        Fault::RedisPartition => through(redis, Proxy::partition, hold, |it| it.held),
        Fault::DropAnyReply => {
            let (end, mut fired) = (Instant::now() + hold, false);
            // The gaps let a new connection get as far as its first statements.
            for gap in (0..20).step_by(3).cycle() {
                fired |= drop_reply(&|proxy| proxy.drop_reply_to(""))?;
                if Instant::now() > end {
                    break;
                }
                sleep(Duration::from_millis(gap));
            }
            Ok(fired)
        }
        _ => match (cell.subject.program.as_ref()).and_then(|it| it.drop_reply_to.as_ref()) {
            Some(text) => drop_reply(&|proxy| proxy.drop_reply_to(text)),
            None => drop_reply(&|proxy| trap_a_commit(proxy, cell.database)),
        },
    }
}

fn trap_a_commit(proxy: &Proxy, database: Database) {
    let before = proxy.fired();
    proxy.drop_reply_to(match database {
        // Its BEGIN says READ COMMITTED.
        database if database.is_postgres() => "COMMIT\0",
        // Reads are scripts too, but only a write is followed by this.
        database if database.is_redis() => "ROLE",
        _ => "COMMIT",
    });
    sleep(2 * FLUSH_INTERVAL);
    // A guarded commit is one prepared request, which no text gives away.
    if proxy.fired() == before {
        proxy.heal();
        proxy.drop_reply_to("");
    }
}

/// Keeps a proxy's fault on for `hold`, and then until it has touched traffic.
fn through(
    proxy: Option<&Proxy>,
    begin: impl Fn(&Proxy),
    hold: Duration,
    count: fn(Fired) -> u64,
) -> Result<bool, Failure> {
    let proxy = proxy.ok_or("no proxy")?;
    let before = count(proxy.fired());
    begin(proxy);
    sleep(hold);
    let fired = within(STRIKE_PATIENCE, || Ok(count(proxy.fired()) > before));
    proxy.heal();
    fired
}

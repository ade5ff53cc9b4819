//! What befalls a Redis that is a cache.

use std::{thread::sleep, time::Duration};

use super::{
    deployment::Deployment,
    failure::Failure,
    fault::Fault,
    times::{STRIKE_PATIENCE, within},
};
use crate::servers::Server;

/// Tells whether the fault fired.
pub fn strike(redis: &mut Deployment, fault: Fault, hold: Duration) -> Result<bool, Failure> {
    let server = redis.node_mut(0);
    let has_entries = |server: &Server| Ok(server.ask::<u64>(&["DBSIZE"])? > 0);
    let was_in_use = within(STRIKE_PATIENCE, || has_entries(server))?;
    let struck = match fault {
        Fault::RedisFlush => server.tell(&["FLUSHALL"]).map(|()| true)?,
        Fault::RedisEvict => {
            let before = server.info("evicted_keys")?;
            server.tell(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random"])?;
            // A little under what is in use, so that entries come and go.
            let limit = server.info("used_memory")?.parse::<u64>()? - 30_000;
            server.tell(&["CONFIG", "SET", "maxmemory", &limit.to_string()])?;
            sleep(hold);
            server.tell(&["CONFIG", "SET", "maxmemory", "0"])?;
            server.info("evicted_keys")? != before
        }
        Fault::RedisSnapshot => {
            server.tell(&["SAVE"])?;
            sleep(hold / 10);
            server.restart()?;
            server.info("rdb_last_load_keys_loaded")? != "0" && has_entries(server)?
        }
        Fault::RedisFailover => {
            server.kill()?;
            redis.await_failover(0).map(|_| true)?
        }
        _ => {
            server.kill()?;
            sleep(hold);
            server.restart().map(|()| true)?
        }
    };
    Ok(was_in_use && struck)
}

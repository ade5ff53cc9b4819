//! What befalls a Redis that is the store. Each fault tells whether it fired, and leaves every server
//! up and in its role.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::PathBuf,
    thread::sleep,
    time::Duration,
};

use fastrand::Rng;

use super::{
    deployment::{CALM_TIMEOUT, Deployment},
    failure::Failure,
    fault::Fault,
    times::{DEADLINE, STRIKE_PATIENCE, within},
};
use crate::servers::{Cluster, Server};

/// How long a struck primary is silent before it is replaced.
const FAILOVER_TIMEOUT: Duration = Duration::from_millis(500);
/// Between two steps of a move, so that calls meet slots that are half moved.
const MOVE_PAUSE: Duration = Duration::from_millis(3);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(30);

pub fn strike(
    redis: &mut Deployment,
    fault: Fault,
    hold: Duration,
    random: &mut Rng,
) -> Result<bool, Failure> {
    let primaries = redis.primaries()?;
    let victim = *random.choice(&primaries).ok_or("no primary")?;
    let fired = match (fault, &mut *redis) {
        (Fault::Reshard, Deployment::Cluster(cluster)) => reshard(cluster, victim, random)?,
        (Fault::OldFile, _) => restart_from_old_file(redis.node_mut(victim), hold)?,
        (Fault::KillDatabase, _) => {
            let server = redis.node_mut(victim);
            let was_in_use = server.ask::<u64>(&["DBSIZE"])? > 0;
            server.kill()?;
            server.restart().map(|()| was_in_use)?
        }
        _ => fail_over(redis, victim, fault, hold)?,
    };
    redis.heal()?;
    redis.set_timeout(CALM_TIMEOUT)?;
    Ok(fired)
}

fn fail_over(
    redis: &mut Deployment,
    old: usize,
    fault: Fault,
    hold: Duration,
) -> Result<bool, Failure> {
    let replica = redis.replica_of(old)?;
    // So whatever was stored before the fault began must survive it.
    let (primary, follower) = (&redis.nodes()[old], &redis.nodes()[replica]);
    let written = offset(primary)?;
    if !within(CATCH_UP_PATIENCE, || Ok(offset(follower)? >= written))? {
        return Err("a replica did not catch up".into());
    }
    let lags = fault == Fault::FailoverLagging;
    let mut fired = true;
    if lags {
        // It stays connected, and queues its primary's changes without applying them.
        follower.tell(&["CLIENT", "PAUSE", "600000", "WRITE"])?;
        let before = changes(primary)?;
        // Long enough for calls to give up waiting for it.
        sleep(DEADLINE + hold);
        fired = within(STRIKE_PATIENCE, || Ok(changes(primary)? > before))?;
    }
    let freezes = fault == Fault::FailoverFrozen;
    match freezes {
        true => redis.node_mut(old).pause()?,
        false => redis.node_mut(old).kill()?,
    }
    if lags {
        // The queue goes with the connection.
        redis.nodes()[replica].tell(&["CLIENT", "KILL", "TYPE", "master"])?;
        redis.nodes()[replica].tell(&["CLIENT", "UNPAUSE"])?;
    }
    redis.set_timeout(FAILOVER_TIMEOUT)?;
    redis.await_failover(old)?;
    sleep(hold);
    // Either way it comes back in the belief that it is the primary.
    match freezes {
        true => redis.node_mut(old).resume()?,
        false => redis.node_mut(old).restart()?,
    }
    sleep(hold);
    Ok(fired)
}

/// How much of the stream of changes a primary has written, or a replica has applied.
fn offset(server: &Server) -> Result<u64, Failure> {
    Ok(server.info("master_repl_offset")?.parse()?)
}

/// Unlike the offset, it stands still while a primary only pings its replicas.
fn changes(server: &Server) -> Result<u64, Failure> {
    Ok(server.info("rdb_changes_since_last_save")?.parse()?)
}

fn restart_from_old_file(server: &mut Server, hold: Duration) -> Result<bool, Failure> {
    let path = growing_file(server)?;
    let length = || Ok::<_, Failure>(fs::metadata(&path)?.len());
    let old = length()?;
    sleep(hold);
    let has_grown = within(STRIKE_PATIENCE, || Ok(length()? > old))?;
    server.kill()?;
    File::options().write(true).open(&path)?.set_len(old)?;
    server.restart()?;
    Ok(has_grown)
}

/// The part of the append-only file that takes the latest changes.
fn growing_file(server: &Server) -> Result<PathBuf, Failure> {
    let folder = server.folder().join("appendonlydir");
    let manifest = fs::read_to_string(folder.join("appendonly.aof.manifest"))?;
    let mut words = manifest.split_whitespace();
    let name = words.rfind(|word| word.ends_with(".incr.aof"));
    Ok(folder.join(name.ok_or("Redis has no append-only file")?))
}

/// Moves about half of a primary's occupied slots to another.
fn reshard(cluster: &Cluster, from: usize, random: &mut Rng) -> Result<bool, Failure> {
    let mut others = cluster.primaries()?;
    others.retain(|it| *it != from);
    let to = random.choice(others).ok_or("no second primary")?;
    let source = &cluster.nodes()[from];
    let mut slots = BTreeSet::new();
    for key in source.ask::<Vec<String>>(&["KEYS", "*"])? {
        slots.insert(source.ask::<u16>(&["CLUSTER", "KEYSLOT", &key])?);
    }
    let mut slots = Vec::from_iter(slots);
    random.shuffle(&mut slots);
    slots.truncate(slots.len().div_ceil(2));

    // Redis answers so only for a slot that is on its way.
    let half_moved = || {
        Ok::<_, Failure>([
            source.info("errorstat_ASK")?,
            source.info("errorstat_TRYAGAIN")?,
        ])
    };
    let before = half_moved()?;
    let mut mover = cluster.slot_mover()?;
    for slot in slots {
        mover.begin(slot, to)?;
        while mover.move_key(slot, to)? {
            sleep(MOVE_PAUSE);
        }
        sleep(MOVE_PAUSE);
        mover.finish(slot, to)?;
    }
    Ok(half_moved()? != before)
}

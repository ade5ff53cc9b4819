//! The Redis store, over the process's mailbox.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{
    Durability, Error, ErrorKind, Partitions,
    commit::{Failure, Step},
    limits::{RESERVATION_RETENTION, TOKEN_RETENTION},
    protocol::{AnyClock, Times},
    settle::WriterId,
};
use counter_redis::partitioned::{self, Link, Ports, Server};

use super::{Reply, Request, cluster, mailbox::Mailbox};

/// The numbers that one life of a process draws start here.
fn first_number(identity: u64) -> u64 {
    identity << 16
}

/// The writer that this life opens if no fault is in the way.
pub fn first_writer(identity: u64) -> WriterId {
    WriterId::from_random(first_number(identity))
}

pub fn link(mailbox: &Mailbox, identity: u64, partitions: Partitions, deadline: Duration) -> Link {
    let next = AtomicU64::new(first_number(identity));
    let ports = Ports {
        server: Arc::new(mailbox.clone()),
        clock: AnyClock::new(mailbox.clone()),
        unique: Box::new(move || next.fetch_add(1, Relaxed)),
    };
    let times = Times {
        deadline,
        token_retention: TOKEN_RETENTION,
        reservation_retention: RESERVATION_RETENTION,
        // Only the scenario's own calls clear up.
        maintenance_interval: Duration::MAX,
        retire_after: None,
    };
    let place = "the simulated Redis".into();
    Link::new(ports, cluster::identity(partitions), times, place, false)
}

#[async_trait]
impl Server for Mailbox {
    async fn run(&self, at: u16, request: &partitioned::Request) -> Step<partitioned::Reply> {
        let error = |message| Error::new(ErrorKind::NotApplied, message);
        match (self.ask(Request::Partition(at, Box::new(request.clone())))).await {
            Reply::Partition(reply) => Ok(reply),
            Reply::Refused { is_final: true } => Err(Failure::Rejected(error("Redis is away"))),
            Reply::Refused { .. } => Err(Failure::Conflict(error("Redis is failing over"))),
            _ => Err(Failure::Lost(error("the connection broke"))),
        }
    }

    fn durability(&self) -> Durability {
        Durability::Replicated
    }
}

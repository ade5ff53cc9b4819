//! The faults, and the subjects that each can strike.

use clap::ValueEnum;
use counter_core::Durability;

use super::{Database, Subject, workload::Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// No fault.
    #[value(name = "none")]
    #[serde(rename = "none")]
    Calm,
    /// SIGKILL of a client, which is then started again.
    KillClient,
    /// SIGSTOP of a client, and later SIGCONT.
    PauseClient,
    /// SIGKILL and restart of the database server, or of one primary of a Cluster.
    KillDatabase,
    /// One client's messages are delayed.
    Delay,
    /// One client is cut off from the database.
    Partition,
    /// The reply to a COMMIT, or if none comes to any request, is dropped after the database has sent it.
    DropReply,
    /// The tables are backed up, and soon put back under the running clients.
    RestoreBackup,
    /// A primary of the Redis store is killed, and comes back with an earlier state of its file.
    OldFile,
    /// A primary of the Redis store is killed, and its replica takes over.
    Failover,
    /// The same, after the replica has been held back.
    FailoverLagging,
    /// A primary of the Redis store gets SIGSTOP, and SIGCONT once its replica has taken over.
    FailoverFrozen,
    /// Slots move from one primary of a Cluster to another, key by key.
    Reshard,
    /// SIGKILL of Redis, which comes back empty.
    RedisKill,
    /// FLUSHALL.
    RedisFlush,
    /// Redis is killed, and comes back with an old snapshot.
    RedisSnapshot,
    /// Redis evicts under maxmemory.
    RedisEvict,
    /// The primary is killed, and Sentinel promotes a replica.
    RedisFailover,
    /// One client is cut off from Redis.
    RedisPartition,
}

impl Fault {
    pub const FAILOVERS: [Self; 3] = [Self::Failover, Self::FailoverLagging, Self::FailoverFrozen];

    pub fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().into())
    }

    /// Under any other fault, a failed publish excuses nothing.
    pub fn can_fail_a_publish(self) -> bool {
        use Fault::*;
        !matches!(
            self,
            Calm | KillClient | KillDatabase | Partition | DropReply | RedisFlush
        )
    }

    /// A restore takes back spent units and entrants' rows, so no cap can be judged across one.
    pub fn suits(self, workload: Workload) -> bool {
        match self {
            Self::RestoreBackup => workload == Workload::Hits,
            _ if self.can_roll_back() => workload.only_adds_one(),
            _ => true,
        }
    }

    /// Whether it befalls the servers, when the database is Redis.
    pub fn strikes_the_redis_store(self) -> bool {
        matches!(self, Self::KillDatabase | Self::Reshard) || self.can_roll_back()
    }

    /// Whether it can take the latest writes back from the Redis store.
    pub fn can_roll_back(self) -> bool {
        self == Self::OldFile || Self::FAILOVERS.contains(&self)
    }

    /// Whether a store that declares this may lose those writes. No store can answer for its file.
    pub fn excuses_rollback(self, declared: Durability) -> bool {
        self == Self::OldFile || (self.can_roll_back() && declared != Durability::Durable)
    }

    pub fn applies_to(self, subject: &Subject, database: Database) -> bool {
        use Fault::*;
        match self {
            Calm | KillClient | PauseClient => true,
            KillDatabase | Delay | Partition | DropReply => database != Database::Sqlite,
            RestoreBackup => subject.has_our_tables && !subject.has_escrow,
            OldFile => database.is_redis(),
            Failover | FailoverLagging | FailoverFrozen => database.has_replicas(),
            Reshard => database == Database::RedisCluster,
            // Recipe (a) does not speak to Sentinels.
            RedisFailover => subject.has_redis && !subject.is_recipe,
            RedisKill | RedisFlush | RedisSnapshot | RedisEvict | RedisPartition => {
                subject.has_redis
            }
        }
    }
}

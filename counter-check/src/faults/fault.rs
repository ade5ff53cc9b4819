//! The kinds of fault.

use std::time::Duration;

use clap::ValueEnum;
use counter_core::Durability;

use super::{times::RECOVERY, workload::Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize, serde::Deserialize)]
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
    /// SIGKILL and restart of the pooler.
    KillPooler,
    /// PostgreSQL is killed, and the pooler is pointed at its synchronous standby.
    PostgresFailover,
    /// MariaDB is killed, and its address leads to its semi-synchronous replica from then on.
    MariadbFailover,
    /// One client's time of day jumps by an hour, and later back.
    JumpClock,
    /// The SQL server's time of day jumps by an hour, and later back.
    JumpDatabaseClock,
    /// One client's messages are delayed.
    Delay,
    /// One client is cut off from the database.
    Partition,
    /// The reply to a COMMIT, or if none comes to any request, is dropped after the database has sent it.
    DropReply,
    /// One client loses several replies in a row, whatever they answer.
    DropAnyReply,
    /// The statements that the SQL server is running are cancelled.
    CancelStatements,
    /// Somebody else keeps the busiest counter's row locked.
    HoldLock,
    /// The clients and the database die together, and their disk forgets what was not synced.
    PowerLoss,
    /// The disk of the journals and of SQLite refuses every write.
    FullDisk,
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
    /// Several kinds in one run, often one right after another.
    Mixed,
}

impl Fault {
    pub const FAILOVERS: [Self; 3] = [Self::Failover, Self::FailoverLagging, Self::FailoverFrozen];
    /// These need a disk of the suite's own.
    pub const OF_THE_DISK: [Self; 2] = [Self::PowerLoss, Self::FullDisk];
    /// These need tools that not every machine has.
    pub const OF_THE_MACHINE: [Self; 4] = [
        Self::PowerLoss,
        Self::FullDisk,
        Self::JumpClock,
        Self::JumpDatabaseClock,
    ];

    pub fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().into())
    }

    /// Under any other fault, a failed publish excuses nothing.
    pub fn can_fail_a_publish(self) -> bool {
        use Fault::*;
        matches!(
            self,
            PauseClient
                | Delay
                | RestoreBackup
                | RedisKill
                | RedisSnapshot
                | RedisEvict
                | RedisFailover
                | RedisPartition
        )
    }

    pub fn suits(self, workload: Workload) -> bool {
        match self {
            // A rate limit goes by its caller's clock.
            Self::JumpClock => workload != Workload::Gateway,
            // A restore takes back spent units and entrants' rows, so no cap can be judged across one.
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

    /// Whether it may kill a client.
    pub fn kills_clients(self) -> bool {
        matches!(self, Self::KillClient | Self::PowerLoss)
    }

    /// Whether it can be one of a mix. The others change a run's servers or its checks.
    pub fn mixes(self) -> bool {
        use Fault::*;
        let is_special = matches!(
            self,
            Calm | Mixed | RestoreBackup | MariadbFailover | RedisFailover
        );
        !is_special && !self.can_roll_back() && !Self::OF_THE_MACHINE.contains(&self)
    }

    /// How long after its end a store may still be behind. A process that has just opened has no excuse.
    pub fn aftermath(self) -> Duration {
        match self.kills_clients() {
            true => Duration::ZERO,
            false => RECOVERY,
        }
    }
}

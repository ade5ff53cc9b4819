//! The faults, and the subjects that each can strike.

use clap::ValueEnum;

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
    /// SIGKILL and restart of the database server.
    KillDatabase,
    /// One client's messages are delayed.
    Delay,
    /// One client is cut off from the database.
    Partition,
    /// The reply to a COMMIT, or if none comes to any request, is dropped after the database has sent it.
    DropReply,
    /// The tables are backed up, and soon put back under the running clients.
    RestoreBackup,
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
        self != Self::RestoreBackup || workload == Workload::Hits
    }

    pub fn applies_to(self, subject: &Subject, database: Database) -> bool {
        use Fault::*;
        match self {
            Calm | KillClient | PauseClient => true,
            KillDatabase | Delay | Partition | DropReply => database != Database::Sqlite,
            RestoreBackup => subject.has_our_tables && !subject.has_escrow,
            // Recipe (a) does not speak to Sentinels.
            RedisFailover => subject.has_redis && subject.recipe.is_none(),
            RedisKill | RedisFlush | RedisSnapshot | RedisEvict | RedisPartition => {
                subject.has_redis
            }
        }
    }
}

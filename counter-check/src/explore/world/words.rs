//! Tells a schedule in plain words.

use counter_core::{Key, Reading, rules::Wanted};
use counter_redis::protocol::{Claim, Update};

use super::{Choice, Message, Operation, PROCESSES, Reply, Request, Stage, World, partition_words};
use crate::{
    explore::sim::{
        disk::Access,
        redis::Command,
        sql::{Search, Statement},
    },
    history::Response,
};

pub fn choice(world: &World, stage: &Stage, choice: Choice) -> Option<String> {
    let message = |index: usize| request(&world.messages[index]);
    let name = |process: usize| PROCESSES[process];
    let call = |index: usize| {
        (
            name(stage.calls[index].process),
            &stage.calls[index].operation,
        )
    };
    Some(match choice {
        Choice::Execute(_) => return None,
        Choice::MeetLease(index) => format!("{} arrives during a lease", message(index)),
        Choice::Deliver(index) => format!("the reply to {} arrives", message(index)),
        Choice::Vanish(index) => format!("{} never executes", message(index)),
        Choice::Fire { process, .. } => format!("a timer of {} fires", name(process)),
        Choice::Start(index) => format!("{} calls: {}", call(index).0, operation(call(index).1)),
        Choice::Cancel(index) => {
            format!("{} cancels: {}", call(index).0, operation(call(index).1))
        }
        Choice::Restart(process) => format!("{} starts again", name(process)),
        Choice::Reconnect(process) => format!("{} can reach Redis again", name(process)),
        Choice::Wait(until) if until == world.now => return None,
        Choice::Wait(until) => format!("{:?} pass", until - world.now),
        Choice::Crash(process) => format!("{} crashes", name(process)),
        Choice::LosePower { process, bytes } => {
            format!(
                "{} loses power, and {bytes} bytes of its journal",
                name(process)
            )
        }
        Choice::LoseRequest(index) => format!("{} fails without executing", message(index)),
        Choice::LoseReply(index) => format!("{} executes, and its reply is lost", message(index)),
        Choice::Postpone(index) => format!("{} fails, but is still on its way", message(index)),
        Choice::TimeOutLock(index) => format!("{} gives up waiting for a lock", message(index)),
        Choice::Evict(index) => {
            let entries = world.redis.entries.keys().map(Key::to_string);
            let slots = world.redis.slots.keys().map(|it| format!("slot {it}"));
            let mut names = entries
                .chain(world.redis.numbers.keys().cloned())
                .chain(slots);
            format!("Redis evicts {}", names.nth(index)?)
        }
        Choice::Forget(process) => format!("{} evicts the values that it loaded", name(process)),
        Choice::CutOff(process) => format!("{} is cut off from Redis", name(process)),
        Choice::Refuse { message: index, .. } => format!("{} is refused unsent", message(index)),
        Choice::ExpireLeases(partition) => format!("the leases in partition {partition} run out"),
        Choice::FailOver { partition, lost } => {
            let changes = if lost == 1 {
                "change".into()
            } else {
                format!("{lost} changes")
            };
            format!("partition {partition} fails over, and loses its last {changes}")
        }
        Choice::CrashDatabase => "the database crashes, and starts again".into(),
        Choice::OutgrowJournal(process) => {
            format!("the journal of {} is due for a rewrite", name(process))
        }
        Choice::RestartRedis(index) => {
            let entries = world.snapshots.iter().nth(index)?.len();
            format!("Redis restarts from a snapshot with {entries} entries")
        }
    })
}

/// `None` for the steps inside a transaction that show nothing.
pub fn execution(message: &Message, reply: &Reply) -> Option<String> {
    let server = match &*message.request {
        Request::Sql(_, statement) if statement.is_private() => return None,
        Request::Sql(..) | Request::Writers => "the database",
        Request::Redis(_) | Request::Partition(..) => "Redis",
        Request::Disk(_) => "the disk",
    };
    let miss = || "a miss".to_owned();
    let answer = match reply {
        Reply::Failed => return Some(format!("{} fails", request(message))),
        Reply::Blocked => "locked".into(),
        Reply::Overflow => "overflow".into(),
        Reply::Missed => "its guard does not hold".into(),
        Reply::Seen(all) => list(all, |it| value(&it.reading)),
        Reply::Readings(all) => list(all, value),
        Reply::Loaded(loaded) => match &loaded.writer {
            Some((_, row)) if row.retired.is_some() => "retired".into(),
            Some((_, row)) => format!("its mark is {}", row.mark),
            None => list(&loaded.counters, |row| value(&row.reading)),
        },
        Reply::Found(all) => list(all, |found| found.as_ref().map_or_else(miss, value)),
        Reply::Number(number) => number.map_or_else(miss, |it| it.to_string()),
        Reply::Claims(all) => list(all, |claim| match claim {
            Claim::Filled(reading) => value(reading),
            _ => "not filled".into(),
        }),
        Reply::Backlog(backlog) => list(&backlog.rows, |it| format!("add {}", it.seq)),
        Reply::Window(window) => {
            list(&window.values, |(key, value)| format!("{key} = {value}"))
                + &list(&window.marks, |(key, mark)| format!("{key} is {mark:?}"))
        }
        Reply::Keys(all) => list(all, Key::to_string),
        Reply::Members(all) => list(all, |it| it.key.to_string()),
        Reply::Posting(posting) => format!("witness {:x}", posting.witness.0),
        Reply::Partition(reply) => partition_words::reply(reply).into(),
        _ => String::new(),
    };
    let colon = if answer.is_empty() { "" } else { ": " };
    Some(format!("{server} runs {}{colon}{answer}", request(message)))
}

pub fn returned(process: usize, call: &Operation, response: &Response) -> String {
    let (name, call) = (PROCESSES[process], operation(call));
    format!("{name} is answered: {call} -> {response}")
}

fn operation(operation: &Operation) -> String {
    let request = operation.request().map(|it| it.to_string());
    let request = request.unwrap_or_default();
    match operation {
        Operation::InTransaction { commits: true, .. } => format!("{request} in a transaction"),
        Operation::InTransaction { .. } => format!("{request} in a transaction that rolls back"),
        Operation::RecordIn { commits: true, .. } => {
            format!("{request}, pending, in a transaction")
        }
        Operation::RecordIn { .. } => {
            format!("{request}, pending, in a transaction that rolls back")
        }
        Operation::Feed(step) => step.words().into(),
        Operation::Maintain => "maintain".into(),
        Operation::Merge(from, to) => format!("merge {from} into {to}"),
        Operation::Erase(member) => format!("erase {member:?}"),
        Operation::Barrier => "barrier".into(),
        Operation::Renew => "renew the witness".into(),
        Operation::Backup => "back the database up".into(),
        Operation::Restore => "restore the backup".into(),
        Operation::Age => "let more time pass than a token lives".into(),
        Operation::Close => "close".into(),
        Operation::Retire(writer) => format!("retire writer {writer}"),
        Operation::Heartbeat(writer) => format!("send a heartbeat of writer {writer}"),
        Operation::Sleep(duration) => format!("sleep for {duration:?}"),
        _ => request,
    }
}

fn request(message: &Message) -> String {
    let keys = |keys: &[Key]| list(keys, Key::to_string);
    let what = match &*message.request {
        Request::Sql(_, statement) => match statement {
            Statement::Read(all) if all.is_empty() => "own statement".into(),
            Statement::Read(all) => format!("SELECT of {}", keys(all)),
            Statement::Look(all) => format!("look at {}", list(all, |it| it.key.to_string())),
            Statement::Apply(plan) | Statement::AddInBulk(plan) => format!(
                "{} of {}",
                if plan.is_plain() {
                    "upsert"
                } else if plan.chunk().is_some() {
                    "guarded flush"
                } else {
                    "guarded commit"
                },
                list(&plan.increments, |it| format!("{} {:+}", it.key, it.delta))
            ),
            Statement::Load(Wanted::Counters(all)) => format!("lock on {}", keys(all)),
            Statement::Load(Wanted::Tokens(_)) => "lock on a token".into(),
            Statement::Load(Wanted::Writer(writer) | Wanted::NewWriter(Some(writer))) => {
                format!("lock on writer {writer}")
            }
            Statement::Search(Search::Pending(..)) => "SELECT of the pending adds".into(),
            Statement::Search(Search::Due(_)) => "SELECT of the reservations that are due".into(),
            Statement::Search(Search::Member(member, _)) => format!("search for {member:?}"),
            Statement::Search(Search::Values(..)) => "SELECT of the counters".into(),
            Statement::Search(Search::Marks(..)) => "SELECT of the feed's marks".into(),
            Statement::Load(Wanted::Consumer(_)) => "lock on the feed's consumer".into(),
            Statement::WriteCopy { changes, .. } => {
                let change = |(key, it): &(Key, Reading)| match it.exists() {
                    true => format!("{key} = {}", it.value()),
                    false => format!("the removal of {key}"),
                };
                format!("write to the copy of {}", list(changes, change))
            }
            Statement::Record(add) => format!("INSERT of a pending add to {}", add.key),
            Statement::Begin(_) => "BEGIN".into(),
            Statement::Commit => "COMMIT".into(),
            Statement::Rollback => "ROLLBACK".into(),
            _ => "next statement".into(),
        },
        Request::Writers => "SELECT of the writers".into(),
        Request::Redis(command) => match command {
            Command::Connect => "attempt to connect".into(),
            Command::Lookup(_, all, _) => format!("lookup of {}", keys(all)),
            Command::Claim(_, all, ..) => format!("claim of {}", keys(all)),
            Command::Publish(_, all, _) => format!("publish of {}", list(all, update)),
            Command::Post(_, slot, _) => format!("post to slot {slot}"),
            Command::Get(name) => format!("GET {name}"),
            Command::Increment(name, delta) => format!("INCRBY {name} {delta}"),
            Command::SetIfAbsent(name, value, _) => format!("SET {name} {value} NX"),
            Command::Delete(name) => format!("DEL {name}"),
        },
        Request::Partition(partition, request) => partition_words::request(*partition, request),
        Request::Disk(access) => match access {
            Access::Read => "read of its journal".into(),
            Access::Replace(_) => "rewrite of its journal".into(),
            Access::Append(_, true) => "synced append to its journal".into(),
            Access::Append(..) => "append to its journal".into(),
            Access::Sync => "sync of its journal".into(),
            Access::Remove => "removal of its journal".into(),
        },
    };
    format!("{}'s {what}", PROCESSES[message.process])
}

fn update((key, update): &(Key, Update)) -> String {
    match update {
        Update::Raise { reading, .. } => format!("{key} = {}", value(reading)),
        Update::Evict => format!("an eviction of {key}"),
    }
}

fn value(reading: &Reading) -> String {
    match reading.held() {
        0 => reading.value().to_string(),
        held => format!("{} and {held} held", reading.value()),
    }
}

fn list<T>(items: &[T], word: impl Fn(&T) -> String) -> String {
    Vec::from_iter(items.iter().map(word)).join(", ")
}

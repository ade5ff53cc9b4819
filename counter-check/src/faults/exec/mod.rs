//! A counter in any language: each client runs the user's program, and passes its calls on to it.

mod pipe;
pub mod program;
mod store;
mod wire;

use self::{program::Program, store::ProgramStore};
use super::{
    fault::Fault,
    subject::{Database, Subject},
    workload::{Repertoire, Workload},
};

pub const NAME: &str = "exec";

/// It is sent capped adds only if they are among the chosen workloads.
pub fn subject(program: &Program, chosen: &[Workload]) -> Subject {
    let own = program.clone();
    let mut subject = Subject::new(NAME, move |place| ProgramStore::open(own.clone(), place));
    (subject.workloads).retain(|it| *it == Workload::Hits || chosen.contains(it));
    // No promise covers an old file, and few caches are written to ask a Sentinel.
    (subject.usual_faults).retain(|it| !matches!(it, Fault::OldFile | Fault::RedisFailover));
    Subject {
        program: Some(program.clone()),
        repertoire: Repertoire::SingleAdds,
        has_redis: program.with_cache,
        ..subject.databases(&Database::all())
    }
}

//! Judges recorded histories: which rung of consistency did a store reach, and what did it lose?
//!
//! ```
//! use counter_check::history::{Check, Checker, History, Request, Response};
//! use counter_core::{Batch, Key, Reading};
//!
//! let views = Key::new("views", 42)?;
//! let mut history = History::new();
//! let add = history.begin(1, 10, Request::Apply(Batch::new().add(&views, 1)));
//! history.end(add, 20, Response::Done);
//! let read = history.begin(2, 25, Request::Read(vec![views]));
//! history.end(read, 30, Response::Readings(vec![Reading::absent(0)]));
//!
//! let checker = Checker::new(&history);
//! assert!(checker.judge(Check::Linearizable)?.witness().is_some());
//! // The read came too soon to say whether adds show within 5 ticks.
//! assert!(checker.judge(Check::Stale(5)).is_err());
//! assert!(checker.judge(Check::CountedOnce)?.holds());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod atomic;
mod bounds;
mod call;
mod caps;
mod checker;
mod converge;
mod delivers;
mod doomed;
mod evidence;
mod exact;
mod excused;
mod figures;
mod file;
mod flatten;
mod judge;
mod linear;
mod members;
mod progress;
mod project;
mod reservations;
mod subset;
mod tokens;
mod track;
mod verdict;

pub use call::{Call, CallId, History, Process, Request, Response, Time};
pub use checker::Checker;
#[cfg(feature = "faults")]
pub(crate) use excused::Excused;
pub use figures::{Figures, Staleness};
pub use file::{ReadError, Recorder, Ticket};
use judge::{Budget, Judge};
pub use verdict::{Check, Loss, NothingToJudge, Verdict, Witness};

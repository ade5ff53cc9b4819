//! The model checker: it runs the shipped protocol code over simulated servers, through every
//! schedule and fault within stated bounds, and judges each history.
//!
//! ```
//! use counter_check::explore::{Fault, Search};
//!
//! let scenario = "A: add x 1; B: read x".parse()?;
//! let search = Search::new("recipe-f".parse()?, scenario).only(&[Fault::LostReply]);
//! let findings = search.exhaustive();
//! assert!(findings.finished);
//! let mut found = findings.counterexamples.into_iter();
//! let twice = found.find(|it| it.violation().breaks_promise).unwrap();
//! assert_eq!(twice.minimised().scenario().to_string(), "A: add x 1");
//! # Ok::<(), counter_core::Error>(())
//! ```

mod bug;
mod catalog;
mod counterexample;
mod fault;
mod feed_step;
mod follower;
mod generate;
mod judge;
mod machine;
mod memo;
mod process;
mod report;
mod run;
mod scenario;
mod search;
mod shrink;
mod sim;
mod stack;
mod subject;
mod survey;
mod syntax;
mod world;

pub use counterexample::{Counterexample, Replay, Schedule};
pub use fault::Fault;
pub use judge::Violation;
pub use report::Report;
pub use run::Findings;
pub use scenario::Scenario;
pub use search::Search;
#[doc(hidden)]
pub use sim::partition::SimulatedPartition;
pub use subject::Subject;
pub use survey::{Depth, Survey};

//! The history checker: against other checkers, on deliberate bugs, on files and at scale.

mod agreement;
mod brute_force;
mod bugs;
#[cfg(feature = "cli")]
mod command;
mod evidence;
mod files;
mod jepsen;
mod porcupine;
mod quotas;
mod scale;
mod simulate;
mod timing;

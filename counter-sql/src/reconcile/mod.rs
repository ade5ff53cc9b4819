//! Sets counters right from the application's own rows.
//!
//! A *look* reads the rows and the counters in one snapshot, and notes each difference. Writes made
//! with `apply_in` change both at once, so they leave a difference as it is. Any other write may be
//! on its way to a row or a counter. So a difference is added only if a second look, some seconds
//! later, finds it again, and the counter has had no such write since the first.
//!
//! An add by `record_in` commits with its row too. A look counts it while it is pending, so folding it
//! changes no difference. In a recount of members, a difference also lists the members that are wrong.

mod correct;
mod differences;
mod look;
mod lookalikes;
mod merger;
mod run;
mod spool;
mod statement;

pub(crate) use run::reconcile;

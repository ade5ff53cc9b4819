//! Whether a write may be stored. It decides between "not applied" and "outcome unknown".

use parking_lot::Mutex;

use super::{Failure, Session, Step};
use crate::{Error, ErrorKind};

/// What is known of one write, shared by its caller and whoever tries to commit it.
#[derive(Debug, Default)]
pub(super) struct Doubt(Mutex<Known>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Known {
    /// It is not stored, and its caller can still make sure that it never is.
    #[default]
    Waiting,
    /// Its caller has done so.
    Withdrawn,
    /// An attempt is about to send it, so it is too late to withdraw.
    Claimed,
    /// The first request that could commit it is on its way.
    Sent,
    /// A request has committed it, or may have. Nothing that happens later changes that.
    MayBeStored,
}

impl Doubt {
    fn change(&self, next: impl FnOnce(Known) -> Known) -> Known {
        let mut known = self.0.lock();
        *known = next(*known);
        *known
    }

    fn replace(&self, from: Known, to: Known) -> Known {
        self.change(|known| if known == from { to } else { known })
    }

    /// Whether the write is now certain never to be stored.
    pub(super) fn withdraw(&self) -> bool {
        self.replace(Known::Waiting, Known::Withdrawn) == Known::Withdrawn
    }

    /// Takes away the caller's right to withdraw. The write may be sent only if this is true.
    pub(super) fn claim(&self) -> bool {
        self.replace(Known::Waiting, Known::Claimed) != Known::Withdrawn
    }

    /// Gives that right back, unless the write may be stored.
    pub(super) fn unclaim(&self) {
        self.replace(Known::Claimed, Known::Waiting);
    }

    pub(super) fn may_be_stored(&self) -> bool {
        matches!(*self.0.lock(), Known::Sent | Known::MayBeStored)
    }

    /// The error to give the caller when we give up on the write.
    pub(super) fn explain(&self, error: Error) -> Error {
        match self.may_be_stored() {
            true => error.with_kind(ErrorKind::OutcomeUnknown),
            false => error,
        }
    }
}

/// Runs a step that can commit these writes. They stay in doubt unless the database answers that it
/// stored nothing, and so also if this future is dropped.
pub(super) async fn risk<'a, T>(
    doubts: impl Iterator<Item = &'a Doubt> + Clone,
    step: impl Future<Output = Step<T>>,
) -> Step<T> {
    for doubt in doubts.clone() {
        doubt.change(|known| match known {
            Known::Sent | Known::MayBeStored => Known::MayBeStored,
            Known::Waiting | Known::Withdrawn | Known::Claimed => Known::Sent,
        });
    }
    let answer = step.await;
    let known = match answer {
        Ok(_) | Err(Failure::Lost(_)) => Known::MayBeStored,
        Err(_) => Known::Claimed,
    };
    for doubt in doubts {
        doubt.replace(Known::Sent, known);
    }
    answer
}

/// Commits, and trusts no failure to mean a rollback but a conflict, unless the session is sure.
pub(super) async fn commit_on(session: &mut dyn Session) -> Step<()> {
    match session.commit().await {
        Err(failure) if !session.knows_what_failed_commits_did() => Err(failure.during_commit()),
        committed => committed,
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    fn cause() -> Error {
        Error::new(ErrorKind::NotApplied, "the cause")
    }

    /// `None` is an answer that never comes.
    fn attempt(doubt: &Doubt, answer: Option<Step<()>>) {
        assert!(doubt.claim());
        let step = answer.map_or(pending().boxed(), |it| ready(it).boxed());
        risk([doubt].into_iter(), step).now_or_never();
        doubt.unclaim();
    }

    fn refusals() -> [Option<Step<()>>; 5] {
        let failures = [Failure::Blocked, Failure::Conflict, Failure::Rejected];
        let [a, b, c] = failures.map(|failure| failure(cause()));
        [a, b, c, Failure::Overflow, Failure::Missed].map(|it| Some(Err(it)))
    }

    #[test]
    fn a_withdrawn_write_is_never_claimed_and_a_claimed_one_never_withdrawn() {
        let [withdrawn, claimed] = [(); 2].map(|()| Doubt::default());
        assert!(withdrawn.withdraw() && !withdrawn.claim());
        withdrawn.unclaim();
        assert!(!withdrawn.claim());

        assert!(claimed.claim() && !claimed.withdraw());
        assert!(!claimed.may_be_stored());
        claimed.unclaim();
        assert!(claimed.withdraw());
    }

    #[test]
    fn a_write_that_the_database_turned_down_is_not_applied() {
        for refusal in refusals() {
            let doubt = Doubt::default();
            attempt(&doubt, refusal);
            assert_eq!(doubt.explain(cause()).kind(), ErrorKind::NotApplied);
            assert!(doubt.withdraw());
        }
    }

    #[test]
    fn no_later_refusal_clears_a_doubt() {
        for first in [Some(Ok(())), Some(Err(Failure::Lost(cause()))), None] {
            for later in refusals() {
                let doubt = Doubt::default();
                attempt(&doubt, first.clone());
                assert!(doubt.may_be_stored() && !doubt.withdraw());
                attempt(&doubt, later);
                assert_eq!(doubt.explain(cause()).kind(), ErrorKind::OutcomeUnknown);
                assert!(!doubt.withdraw());
            }
        }
    }
}

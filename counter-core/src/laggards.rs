//! The writers that a barrier could not wait for.

use crate::{Error, ErrorKind, Result, Writer};

/// A message names at most this many writers; its error holds them all.
const NAMED: usize = 10;

/// The write-behind writers that may still have adds which they acknowledged before a barrier.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "some writers may not have flushed"]
pub struct Laggards {
    /// They were alive when the barrier began, and did not flush before its deadline.
    pub(crate) late: Vec<Writer>,
    /// They had fallen silent before the barrier began, so it did not wait for them.
    pub(crate) dead: Vec<Writer>,
}

impl Laggards {
    /// All of them.
    pub fn into_all(self) -> Vec<Writer> {
        [self.late, self.dead].concat()
    }

    /// Fails if there is any.
    ///
    /// # Errors
    /// [`NotApplied`](ErrorKind::NotApplied), naming them.
    pub fn require_all(self) -> Result<()> {
        let late = name(&self.late, "did not flush in time");
        let dead = name(
            &self.dead,
            "may have died with adds not yet stored; recover each one's journal with `counter drain`, or retire it",
        );
        let message = Vec::from_iter(late.into_iter().chain(dead)).join("; ");
        match message.is_empty() {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::NotApplied, message).attach(self.into_all())),
        }
    }

    /// Fails if one that is alive is among them, and otherwise returns those that are dead.
    ///
    /// # Errors
    /// [`NotApplied`](ErrorKind::NotApplied), naming them.
    pub fn require_live(mut self) -> Result<Vec<Writer>> {
        let dead = std::mem::take(&mut self.dead);
        self.require_all().map(|()| dead)
    }
}

impl Error {
    /// After a failed [barrier](crate::Counters::barrier): the writers that have not flushed.
    pub fn writers(&self) -> &[Writer] {
        self.attached::<Vec<Writer>>().map_or(&[], Vec::as_slice)
    }
}

fn name(writers: &[Writer], what: &str) -> Option<String> {
    let mut names = Vec::from_iter(writers.iter().take(NAMED).map(Writer::to_string));
    names.extend((writers.len() > NAMED).then(|| format!("{} more", writers.len() - NAMED)));
    (!names.is_empty()).then(|| format!("{} {what}", names.join(" and ")))
}

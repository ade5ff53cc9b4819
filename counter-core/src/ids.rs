//! The calls that reach one id in every period.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    Batch, Counters, Entry, Error, ErrorKind, Key, Merged, Result, Selection,
    limits::{BATCH_OPERATIONS, ID_BYTES, check_text},
};

/// How long a call waits for reservations to end, and for escrow to give its holds back.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);
/// An application that is still writing to the id is given this long to show that.
const WATCH: Duration = Duration::from_millis(250);

impl Counters {
    /// The counters with exactly this id, in every period, by name and then period. With a `name`,
    /// only that name's. It costs a step for each name and period that has any counters.
    pub async fn show_id(&self, id: &str, name: Option<&str>) -> Result<Vec<Entry>> {
        check_text("id", id, ID_BYTES)?;
        self.store_own_adds().await?;
        let records = self.store().records()?;
        let key = |it: &Selection| Key::from_parts(it.parts().0, it.parts().1, id);
        let keys: Result<Vec<_>> = records.selections(name).await?.iter().map(key).collect();
        records.entries(&keys?).await
    }

    /// Removes the counters that [`show_id`](Self::show_id) lists, with their members, and tells how
    /// many there were. It first passes the [barrier](Self::barrier), and waits up to 30 s while
    /// units of them are held.
    ///
    /// # Errors
    /// Also if the id has counters again afterwards, because the application is still writing to it.
    /// After any error, call it again.
    pub async fn forget_id(&self, id: &str, name: Option<&str>) -> Result<u64> {
        let entries = self.once_at_rest(id, name).await?;
        for (step, entries) in entries.chunks(BATCH_OPERATIONS).enumerate() {
            let removal = entries
                .iter()
                .map(Entry::key)
                .fold(Batch::new(), Batch::remove);
            drop((self.apply(removal).await).map_err(|error| unfinished(error, id, step > 0))?);
        }
        let checked = self.check_unused(id, name).await;
        checked.map_err(|error| unfinished(error, id, !entries.is_empty()))?;
        Ok(entries.len() as u64)
    }

    /// Renames the id `from` to `to` in every period of a name, and tells how many counters moved.
    /// Where `to` exists the values add up, and a member of both counts once. Each period moves in one
    /// transaction. It waits as [`forget_id`](Self::forget_id) does.
    ///
    /// # Errors
    /// As `forget_id`.
    pub async fn move_id(&self, name: &str, from: &str, to: &str) -> Result<u64> {
        let ends = [Key::new(name, from)?, Key::new(name, to)?];
        if ends[0] == ends[1] {
            return Err(Error::invalid(format!(
                "the id {from:?} cannot move to itself"
            )));
        }
        self.partitions().shared_by(&ends)?;
        let mut moved = 0;
        for entry in self.once_at_rest(from, Some(name)).await? {
            let target = Key::from_parts(name, entry.key().parts().1, to)?;
            let keys = [entry.key().clone(), target];
            let merged = self.store().records()?.merge(&keys[0], &keys[1]).await;
            // Even after an error, which may have come after the commit.
            let refreshed = self.store().refresh(&keys).await;
            let merged = merged.map_err(|error| unfinished(error, from, moved > 0))?;
            moved += u64::from(merged == Merged::Done);
            refreshed.map_err(|error| unfinished(error, from, moved > 0))?;
        }
        let checked = self.check_unused(from, Some(name)).await;
        checked.map_err(|error| unfinished(error, from, moved > 0))?;
        Ok(moved)
    }

    /// The id's counters, once nothing is on its way to them.
    async fn once_at_rest(&self, id: &str, name: Option<&str>) -> Result<Vec<Entry>> {
        check_text("id", id, ID_BYTES)?;
        let started = Instant::now();
        loop {
            self.barrier().await?;
            let entries = self.show_id(id, name).await?;
            let Some(held) = entries.iter().find(|it| it.held() > 0) else {
                return Ok(entries);
            };
            if started.elapsed() > LONGEST_WAIT {
                let (units, key) = (held.held(), held.key());
                let message = format!(
                    "{units} units of {key} are still held after {LONGEST_WAIT:?}, by reservations or by \
                     write-behind, so the id {id:?} was left as it is"
                );
                return Err(Error::new(ErrorKind::NotApplied, message));
            }
            sleep(POLL).await;
            // It expires the reservations that are past their deadline.
            self.maintain().await?;
        }
    }

    async fn check_unused(&self, id: &str, name: Option<&str>) -> Result<()> {
        sleep(WATCH).await;
        self.barrier().await?;
        let Some(entry) = self.show_id(id, name).await?.pop() else {
            return Ok(());
        };
        let message = format!(
            "the application is still writing to it, as {} shows; stop that first",
            entry.key()
        );
        Err(Error::new(ErrorKind::NotApplied, message))
    }
}

/// The error of one step would say that nothing has changed, though earlier steps may have applied.
fn unfinished(error: Error, id: &str, has_begun: bool) -> Error {
    let kind = if has_begun {
        ErrorKind::OutcomeUnknown
    } else {
        error.kind()
    };
    let message = format!(
        "the work on the id {id:?} is unfinished, and safe to repeat: {}",
        error.message()
    );
    Error::new(kind, message).with_source(error)
}

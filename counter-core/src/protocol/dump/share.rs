//! Says where a token belongs in a store of any number of partitions.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, Partitions, Result};

/// The ids of one partition, in a store that has so many. Doubling the partitions cuts each in two, so
/// a share lies in one partition of a store with fewer, and is a run of those of a store with more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "(u16, u16)", try_from = "(u16, u16)")]
pub struct Share {
    partition: u16,
    of: u16,
}

impl Share {
    /// The ids of this partition.
    pub fn new(partition: u16, of: Partitions) -> Self {
        let of = of.count();
        Self { partition, of }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.of == 1
    }

    /// The smallest share that has the ids of both.
    #[must_use]
    pub fn with(mut self, mut other: Self) -> Self {
        while self != other {
            let finer = if self.of > other.of {
                &mut self
            } else {
                &mut other
            };
            (finer.partition, finer.of) = (finer.partition / 2, finer.of / 2);
        }
        self
    }

    /// The partitions that its ids have in another store.
    pub fn among(self, partitions: Partitions) -> Range<u16> {
        let (count, of) = (partitions.count(), self.of);
        match count >= of {
            true => self.partition * (count / of)..(self.partition + 1) * (count / of),
            false => self.partition / (of / count)..self.partition / (of / count) + 1,
        }
    }
}

/// Every id.
impl Default for Share {
    fn default() -> Self {
        Self::new(0, Partitions::ONE)
    }
}

impl From<Share> for (u16, u16) {
    fn from(share: Share) -> Self {
        (share.partition, share.of)
    }
}

impl TryFrom<(u16, u16)> for Share {
    type Error = Error;

    fn try_from((partition, of): (u16, u16)) -> Result<Self> {
        match partition < of {
            true => Ok(Self::new(partition, Partitions::new(of)?)),
            false => Err(Error::invalid("there is no such partition")),
        }
    }
}

#[test]
fn a_share_covers_its_ids_in_a_store_of_any_size() {
    let sizes = [1, 2, 64, Partitions::MOST].map(|it| Partitions::new(it).unwrap());
    for (from, to) in sizes.into_iter().flat_map(|it| sizes.map(|to| (it, to))) {
        let share = |id: u32| Share::new(from.of_id(&id.to_string()), from);
        for id in 0..200 {
            let (alone, joined) = (share(id).among(to), share(id).with(share(id + 1)).among(to));
            let [own, next] = [id, id + 1].map(|it| to.of_id(&it.to_string()));
            assert!(alone.contains(&own) && joined.contains(&own) && joined.contains(&next));
            assert_eq!(alone.len(), usize::from(to.count() / from.count()).max(1));
        }
    }
}

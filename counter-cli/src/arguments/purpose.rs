//! What each command needs of the store before it runs.

use counter_store::{Action, Operation};

use super::{
    Addition, IdCommand, Import, OneCommand, Purge, Reconcile, ReservationCommand, StoreCommand,
    TimeCommand,
};
use crate::store::Purpose;

impl StoreCommand {
    pub fn purpose(&self) -> Purpose {
        match self {
            Self::Time(
                TimeCommand::Changes { .. }
                | TimeCommand::Consumers {
                    delete: Some(_), ..
                },
            ) => Purpose::Change,
            Self::Count(count) => Purpose::Count(count.named.name.clone()),
            Self::One(
                OneCommand::Add { counter, .. }
                | OneCommand::Join { counter, .. }
                | OneCommand::Leave { counter, .. },
            ) => Purpose::Add(counter.named.name.clone()),
            Self::One(OneCommand::Get { .. })
            | Self::List { .. }
            | Self::Top(_)
            | Self::Members(_)
            | Self::Time(_)
            | Self::Id(IdCommand::Show { .. } | IdCommand::IsMember { .. })
            | Self::Reservation(ReservationCommand::Reservations {
                cancel_all: false, ..
            })
            | Self::Export(_)
            | Self::Import(Import { dry_run: true, .. })
            | Self::Dump { .. }
            | Self::Token { .. }
            | Self::Reconcile(Reconcile { dry_run: true, .. })
            | Self::View(Addition { dry_run: true, .. })
            | Self::Index {
                addition: Addition { dry_run: true, .. },
                ..
            }
            | Self::Status
            | Self::Writers { action: None }
            | Self::Purge(Purge { dry_run: true, .. }) => Purpose::Read,
            Self::One(OneCommand::Set { .. })
            | Self::Reservation(ReservationCommand::Reserve(_))
            | Self::Throttle(_)
            | Self::Apply { .. }
            | Self::Import(_)
            | Self::Reconcile(_) => Purpose::Fill,
            Self::One(OneCommand::Remove(_))
            | Self::Id(_)
            | Self::Reservation(_)
            | Self::Flush
            | Self::Drain { .. }
            | Self::Purge(_)
            | Self::View(_)
            | Self::Index { .. }
            | Self::Maintain
            | Self::Writers { .. } => Purpose::Change,
        }
    }

    /// Whether it passes the barrier, which a dead process's journal would keep from being whole.
    pub fn waits_for_writers(&self) -> bool {
        self.replaces_values()
            || matches!(
                self,
                Self::Flush
                    | Self::Dump { .. }
                    | Self::Id(IdCommand::Forget { .. } | IdCommand::Move { .. })
                    | Self::Reconcile(Reconcile { dry_run: false, .. })
            )
    }

    /// Whether it shows values or is judged by them, so that it should see a dead process's adds.
    pub fn depends_on_values(&self) -> bool {
        matches!(
            self,
            Self::One(_)
                | Self::Count(_)
                | Self::List { .. }
                | Self::Top(_)
                | Self::Time(
                    TimeCommand::Changes { .. } | TimeCommand::Names | TimeCommand::Periods { .. }
                )
                | Self::Id(IdCommand::Show { .. })
                | Self::Reservation(
                    ReservationCommand::Reserve(_) | ReservationCommand::Commit { .. }
                )
                | Self::Apply { .. }
                | Self::Export(_)
        )
    }

    /// Whether it replaces values, on top of which other processes' buffered adds would land.
    pub fn replaces_values(&self) -> bool {
        let replaces = |it: &Operation| matches!(it.action(), Action::Set { .. } | Action::Remove);
        match self {
            Self::Apply { batch, .. } => batch.operations().iter().any(replaces),
            Self::Purge(purge) => !purge.dry_run && !purge.members,
            Self::Import(import) => !import.dry_run && !import.add,
            Self::One(OneCommand::Set { .. } | OneCommand::Remove(_)) => true,
            _ => false,
        }
    }
}

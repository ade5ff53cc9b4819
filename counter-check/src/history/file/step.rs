//! An action in our own format.

use std::time::Duration;

use counter_core::{Action, OnExpiry, ReservationStep};
use serde::{Deserialize, Serialize};

use crate::history::Time;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Step {
    Add {
        delta: i64,
        #[serde(skip_serializing_if = "is_default")]
        floor: Option<i64>,
        #[serde(skip_serializing_if = "is_default")]
        cap: Option<i64>,
    },
    Require {
        min: i64,
        max: i64,
    },
    Join {
        member: String,
        #[serde(skip_serializing_if = "is_default")]
        cap: Option<i64>,
    },
    Leave {
        member: String,
    },
    Set {
        value: i64,
    },
    Remove,
    Raise {
        at_least: i64,
    },
    Reserve {
        id: String,
        amount: i64,
        cap: i64,
        ttl: Time,
        #[serde(default, skip_serializing_if = "is_default")]
        charge: bool,
    },
    Commit {
        id: String,
        #[serde(skip_serializing_if = "is_default")]
        actual: Option<i64>,
        #[serde(skip_serializing_if = "is_default")]
        reserved: Option<i64>,
    },
    Cancel {
        id: String,
        #[serde(skip_serializing_if = "is_default")]
        reserved: Option<i64>,
    },
    Abandon {
        id: String,
    },
    Extend {
        id: String,
        ttl: Time,
    },
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Step {
    pub fn new(action: &Action) -> Self {
        let time = |ttl: Duration| ttl.as_nanos().try_into().unwrap_or(Time::MAX);
        match action.clone() {
            Action::Add { delta, floor, cap } => Self::Add { delta, floor, cap },
            Action::Require { min, max } => Self::Require { min, max },
            Action::Join { member, cap } => Self::Join { member, cap },
            Action::Leave { member } => Self::Leave { member },
            Action::Set { value } => Self::Set { value },
            Action::Remove => Self::Remove,
            Action::Raise { at_least } => Self::Raise { at_least },
            Action::Reservation { id, step } => match step {
                ReservationStep::Reserve {
                    amount,
                    cap,
                    ttl,
                    on_expiry,
                } => Self::Reserve {
                    id,
                    amount,
                    cap,
                    ttl: time(ttl),
                    charge: on_expiry == OnExpiry::Charge,
                },
                ReservationStep::Commit { actual, reserved } => Self::Commit {
                    id,
                    actual,
                    reserved,
                },
                ReservationStep::Cancel { reserved } => Self::Cancel { id, reserved },
                ReservationStep::Abandon => Self::Abandon { id },
                ReservationStep::Extend { ttl } => Self::Extend { id, ttl: time(ttl) },
            },
        }
    }
}

impl From<Step> for Action {
    fn from(step: Step) -> Self {
        let on = |id, step| Self::Reservation { id, step };
        match step {
            Step::Add { delta, floor, cap } => Self::Add { delta, floor, cap },
            Step::Require { min, max } => Self::Require { min, max },
            Step::Join { member, cap } => Self::Join { member, cap },
            Step::Leave { member } => Self::Leave { member },
            Step::Set { value } => Self::Set { value },
            Step::Remove => Self::Remove,
            Step::Raise { at_least } => Self::Raise { at_least },
            Step::Reserve {
                id,
                amount,
                cap,
                ttl,
                charge,
            } => {
                let on_expiry = if charge {
                    OnExpiry::Charge
                } else {
                    OnExpiry::Release
                };
                let ttl = Duration::from_nanos(ttl);
                on(
                    id,
                    ReservationStep::Reserve {
                        amount,
                        cap,
                        ttl,
                        on_expiry,
                    },
                )
            }
            Step::Commit {
                id,
                actual,
                reserved,
            } => on(id, ReservationStep::Commit { actual, reserved }),
            Step::Cancel { id, reserved } => on(id, ReservationStep::Cancel { reserved }),
            Step::Abandon { id } => on(id, ReservationStep::Abandon),
            Step::Extend { id, ttl } => {
                let ttl = Duration::from_nanos(ttl);
                on(id, ReservationStep::Extend { ttl })
            }
        }
    }
}

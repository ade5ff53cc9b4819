//! How long the counters of one name and kind of period are kept.

use std::{str::FromStr, time::SystemTime};

use jiff::tz::{self, TimeZone};
use serde::Deserialize;

use crate::{Calendar, Error, Period, Recent, Result, limits::check_name};

/// A rule by which maintenance removes old periods, or only their members.
///
/// It concerns one name and one kind of period, and never touches a counter without a period or with
/// a label of the application's own. As text, and through serde, it is `views=90d` or
/// `views=members:7d`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Retention {
    pub(crate) name: String,
    keep: Recent,
    pub(crate) is_of_members: bool,
}

impl Retention {
    /// Keeps the counters of these periods, and removes those of older periods of the same kind.
    ///
    /// # Errors
    /// If the name breaks the [limits](crate::limits).
    pub fn of_counters(name: &str, keep: Recent) -> Result<Self> {
        check_name(Some(name))?;
        Ok(Self {
            name: name.to_owned(),
            keep,
            is_of_members: false,
        })
    }

    /// Keeps the members of these periods, and forgets those of older ones. The values stay.
    ///
    /// # Errors
    /// If the name breaks the [limits](crate::limits).
    pub fn of_members(name: &str, keep: Recent) -> Result<Self> {
        Ok(Self {
            is_of_members: true,
            ..Self::of_counters(name, keep)?
        })
    }

    /// A day's label does not say its zone, so this goes by the one in which days end last.
    pub(crate) fn oldest_kept(&self, now: SystemTime) -> Result<Period> {
        let last_zone = Calendar(TimeZone::fixed(tz::offset(-12)));
        let oldest = last_zone.last(self.keep, now)?.swap_remove(0);
        // The hours of some zones start on the half hour, and so up to an hour before this one.
        match oldest.start() {
            Some((kind @ crate::PeriodKind::Hour, start)) => {
                let earlier = start.checked_sub(jiff::SignedDuration::from_hours(1));
                Ok(last_zone.label(earlier.unwrap_or(start), kind))
            }
            _ => Ok(oldest),
        }
    }
}

impl FromStr for Retention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid(format!(
                "{text:?} is no rule of retention; write it like views=90d or views=members:7d"
            ))
        };
        let (name, keep) = text.rsplit_once('=').ok_or_else(wrong)?;
        match keep.trim().strip_prefix("members:") {
            Some(keep) => Self::of_members(name.trim(), keep.parse()?),
            None => Self::of_counters(name.trim(), keep.parse()?),
        }
    }
}

impl TryFrom<String> for Retention {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

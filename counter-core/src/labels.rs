//! Reads the labels that a calendar makes. As text they do not sort by time, so nothing compares that.

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, ISOWeekDate, Weekday},
    tz::TimeZone,
};

use crate::{Calendar, Error, Period, PeriodKind, Result};

impl Period {
    /// Its kind, if a calendar makes this very label. `None` is a label of the application's own.
    pub fn kind(&self) -> Option<PeriodKind> {
        self.start().map(|(kind, _)| kind)
    }

    /// Whether both are calendar periods of one kind, and this one starts earlier.
    pub fn is_before(&self, other: &Self) -> bool {
        matches!(self.start().zip(other.start()), Some((a, b)) if a.0 == b.0 && a.1 < b.1)
    }

    /// Only an hour says its offset, so the others start as they do in UTC.
    pub(crate) fn start(&self) -> Option<(PeriodKind, Timestamp)> {
        let label = self.as_str();
        if label.len() == "2026-12-25T14+01:00".len() {
            let (hour, offset) = label.split_at_checked(13)?;
            let shape = label.replace(|c: char| c.is_ascii_digit(), "0");
            let start = format!("{hour}:00{offset}").parse().ok();
            let is_hour = matches!(&*shape, "0000-00-00T00+00:00" | "0000-00-00T00-00:00")
                && !label.ends_with("-00:00");
            return start.filter(|_| is_hour).map(|it| (PeriodKind::Hour, it));
        }
        let (kind, date) = match label.split_once("-W") {
            Some((year, week)) => {
                let monday =
                    ISOWeekDate::new(year.parse().ok()?, week.parse().ok()?, Weekday::Monday);
                (PeriodKind::Week, monday.ok()?.date())
            }
            None if label.len() == "2026-12".len() => {
                (PeriodKind::Month, format!("{label}-01").parse().ok()?)
            }
            None => (PeriodKind::Day, label.parse::<Date>().ok()?),
        };
        let start = TimeZone::UTC.to_timestamp(date.into()).ok()?;
        (Calendar::utc().label(start, kind) == *self).then_some((kind, start))
    }

    pub(crate) fn calendar_start(&self) -> Result<(PeriodKind, Timestamp)> {
        self.start().ok_or_else(|| {
            Error::invalid(format!(
                "{:?} is not the label of an hour, a day, a week or a month, as are 2026-12-25T14+01:00, \
                 2026-12-25, 2026-W52 and 2026-12",
                self.as_str()
            ))
        })
    }
}

impl Calendar {
    /// Every period from one to another of the same kind, both included, oldest first.
    ///
    /// # Errors
    /// Also if an end is an hour with another offset than this calendar's zone had then.
    pub fn range(&self, from: &Period, to: &Period) -> Result<Vec<Period>> {
        let ((kind, first), (other, last)) = (from.calendar_start()?, to.calendar_start()?);
        if kind != other {
            return Err(Error::invalid(format!(
                "the ends of a range must be of one kind, but {from} is of the kind {kind} and {to} of the kind {other}"
            )));
        }
        match kind {
            PeriodKind::Hour => {
                self.between(kind, self.within(from, first)?, self.within(to, last)?)
            }
            _ => Self::utc().between(kind, first, last),
        }
    }

    /// A moment of this hour. Where clocks move by half an hour, its start may belong to another.
    fn within(&self, hour: &Period, start: Timestamp) -> Result<Timestamp> {
        let moments = [0, 45].map(|minutes| {
            start
                .checked_add(SignedDuration::from_mins(minutes))
                .unwrap_or(start)
        });
        let found = moments
            .into_iter()
            .find(|at| self.label(*at, PeriodKind::Hour) == *hour);
        found.ok_or_else(|| {
            let ours = self.label(start, PeriodKind::Hour);
            Error::invalid(format!(
                "the hour {hour} is {ours} in this time zone; name the zone in which it was counted"
            ))
        })
    }
}

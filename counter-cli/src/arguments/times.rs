//! The arguments that choose periods by the calendar.

use std::time::SystemTime;

use clap::{Args, Subcommand};
use counter_store::{Calendar, Period, PeriodKind, Recent, Result};

use super::selecting::Named;
use crate::period;

#[derive(Args)]
pub struct Zone {
    /// The time zone of the calendar, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE")]
    zone: Option<String>,
}

impl Zone {
    pub fn calendar(&self) -> Result<Calendar> {
        (self.zone.as_deref()).map_or_else(|| Ok(Calendar::utc()), Calendar::in_zone)
    }
}

/// A range of periods, in place of `--period`.
#[derive(Args)]
pub struct Range {
    /// The first period of a range: an hour, a day, a week or a month
    #[arg(long, value_name = "LABEL", value_parser = period::from_argument, conflicts_with = "period")]
    from: Option<String>,
    /// Its last period, which is included [default: the current one]
    #[arg(long, value_name = "LABEL", value_parser = period::from_argument, requires = "from")]
    to: Option<String>,
    /// A range that ends with the current period, such as 24h, 7d, 12w or 6mo
    #[arg(long, value_name = "N", conflicts_with_all = ["period", "from"])]
    last: Option<Recent>,
    #[command(flatten)]
    zone: Zone,
}

impl Range {
    /// `None` if no range was given.
    pub fn periods(&self) -> Result<Option<Vec<Period>>> {
        let (calendar, now) = (self.zone.calendar()?, SystemTime::now());
        let Some(from) = &self.from else {
            return self.last.map(|it| calendar.last(it, now)).transpose();
        };
        let from = Period::new(from)?;
        let to = match (&self.to, from.kind()) {
            (Some(to), _) => Period::new(to)?,
            (None, Some(kind)) => calendar.period(kind, now)?,
            (None, None) => from.clone(),
        };
        calendar.range(&from, &to).map(Some)
    }
}

/// The counters that one event counts in.
#[derive(Args)]
pub struct Per {
    /// Count in each of these at once: hour, day, week, month, and all for the counter without a period
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kind_or_all, conflicts_with = "period")]
    per: Vec<Each>,
    #[command(flatten)]
    pub zone: Zone,
}

/// `None` is the counter without a period.
#[derive(Clone, Copy)]
struct Each(Option<PeriodKind>);

fn kind_or_all(text: &str) -> Result<Each, String> {
    match text.trim().to_lowercase().as_str() {
        "all" | "all-time" => Ok(Each(None)),
        kind => kind
            .parse()
            .map(|it| Each(Some(it)))
            .map_err(|_| "write hour, day, week, month or all".into()),
    }
}

impl Per {
    /// Each once, in the order given. `None` is the counter without a period.
    pub fn kinds(&self) -> Vec<Option<PeriodKind>> {
        let mut kinds = Vec::new();
        for Each(kind) in &self.per {
            kinds.extend((!kinds.contains(kind)).then_some(*kind));
        }
        kinds
    }
}

#[derive(Subcommand)]
pub enum TimeCommand {
    /// Print how many different members an id has in a range of periods
    #[command(allow_negative_numbers = true, group = clap::ArgGroup::new("when").required(true).args(["period", "from", "last"]))]
    Distinct {
        #[command(flatten)]
        counter: super::One,
        #[command(flatten)]
        range: Range,
    },
    /// Print the names that have counters
    Names,
    /// Print the periods in which a name has counters: hours, days, weeks, months and then your own
    Periods {
        /// What is counted, such as "views"
        name: String,
    },
    /// Print "period<TAB>id<TAB>value" for each counter that has changed since this consumer last ran;
    /// a dash stands for no period, and for the value of a counter that was removed
    Changes {
        #[command(flatten)]
        named: Named,
        /// The consumer, such as "billing"; a new one is given every counter
        #[arg(long = "as", value_name = "CONSUMER")]
        consumer: String,
        #[command(flatten)]
        range: Range,
    },
    /// Print "name<TAB>consumer<TAB>state<TAB>seconds idle" for each consumer of changes
    Consumers {
        /// Only those of this name
        name: Option<String>,
        /// Delete this consumer instead, with all that it has acknowledged
        #[arg(long, value_name = "CONSUMER", requires = "name")]
        delete: Option<String>,
    },
}

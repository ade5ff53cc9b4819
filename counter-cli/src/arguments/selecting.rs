//! The arguments that say which counters are meant.

use clap::Args;
use counter_store::{Error, Key, Period, Result, Selection, Span};

use crate::period;

#[derive(Args)]
pub struct Named {
    /// What is counted, such as "views"
    pub name: String,
    /// A label such as 2026-12-25; each period has counters of its own
    #[arg(long, value_name = "LABEL", value_parser = period::from_argument)]
    period: Option<String>,
}

impl Named {
    pub fn key(&self, id: &str) -> Result<Key> {
        let period = self.period()?;
        Key::from_parts(&self.name, period.as_ref().map_or("", Period::as_str), id)
    }

    pub fn period(&self) -> Result<Option<Period>> {
        self.period.as_deref().map(Period::new).transpose()
    }
}

#[derive(Args)]
pub struct One {
    #[command(flatten)]
    pub named: Named,
    /// What it is counted of, such as "post:42"
    id: String,
}

impl One {
    pub fn key(&self) -> Result<Key> {
        self.named.key(&self.id)
    }
}

#[derive(Args)]
pub struct Many {
    #[command(flatten)]
    named: Named,
    /// Only ids that start with this
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
}

impl Many {
    pub fn span(&self, periods: &[Period]) -> Span {
        self.prefix
            .iter()
            .fold(Span::new(&self.named.name, periods), Span::with_prefix)
    }

    pub fn selection(&self) -> Result<Selection> {
        let all = Selection::new(&self.named.name);
        let selection = self.prefix.iter().fold(all, Selection::with_prefix);
        Ok(match self.named.period()? {
            Some(period) => selection.in_period(&period),
            None => selection,
        })
    }
}

#[derive(Args)]
pub struct Units {
    /// Also print the units that are held, and those of the value that were charged without being
    /// known to be spent
    #[arg(long)]
    pub held: bool,
}

impl Units {
    pub fn refuse_for_a_range(&self) -> Result<()> {
        match self.held {
            true => Err(Error::invalid(
                "--held is for one period, and not for a range",
            )),
            false => Ok(()),
        }
    }
}

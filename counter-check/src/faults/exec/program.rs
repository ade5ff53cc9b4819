//! A counter that is a program of its own, as the command line describes it.

use std::{error::Error, time::Duration};

use counter_core::{Durability, Freshness, Guarantee, protocol::duration};
use serde::{Deserialize, Serialize};

use crate::{
    history::{Check, Loss},
    promise,
};

/// Longer than any fault lasts, and shorter than the suite waits for a silent client.
const ANSWER_TIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(60);

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[group(requires_all = ["command", "promise"], conflicts_with_all = ["subject", "all"])]
#[command(next_help_heading = "A counter in any language")]
pub struct Program {
    /// Test this shell command, which answers requests as JSON lines. See docs/any-language.md.
    #[arg(long = "exec", required = false, value_parser = text())]
    pub command: String,
    /// The level of consistency that it promises.
    #[arg(long, required = false, value_name = "RUNG")]
    promise: Rung,
    /// How long a write may take to show, if it promises stale, final or crash-loss.
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = lag)]
    within: Duration,
    /// The run ends with an error if a request has no answer by then.
    #[arg(long, default_value = "20s", value_name = "TIME", value_parser = answer_time)]
    pub answer_within: Duration,
    /// Also give it a Redis as a cache, and run that server's faults.
    #[arg(long)]
    pub with_cache: bool,
    /// Aim drop-reply at requests to the database that contain this text, such as INCRBY.
    #[arg(long, value_name = "TEXT", value_parser = text())]
    pub drop_reply_to: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
enum Rung {
    Linearizable,
    Bounds,
    Stale,
    Final,
    CrashLoss,
}

fn text() -> clap::builder::NonEmptyStringValueParser {
    clap::builder::NonEmptyStringValueParser::new()
}

fn lag(text: &str) -> Result<Duration, Box<dyn Error + Send + Sync>> {
    let lag = Some(duration::parse(text)?).filter(|it| *it <= Duration::from_secs(600));
    Ok(lag.ok_or("it must be at most 10m")?)
}

fn answer_time(text: &str) -> Result<Duration, Box<dyn Error + Send + Sync>> {
    let time = Some(duration::parse(text)?).filter(|it| ANSWER_TIMES.contains(it));
    Ok(time.ok_or("it must be from 1s to 1m")?)
}

impl Program {
    /// It sets the wait before the final reads. Only [`promised`](Self::promised) forgives a loss.
    pub fn guarantee(&self) -> Guarantee {
        let freshness = match self.promise {
            Rung::Linearizable | Rung::Bounds => Freshness::Linearizable,
            Rung::Stale | Rung::Final | Rung::CrashLoss => Freshness::Buffered {
                staleness: self.within,
            },
        };
        Guarantee::new(freshness, Durability::Durable)
    }

    pub fn rung(&self) -> Check {
        match self.promise {
            Rung::Linearizable => Check::Linearizable,
            Rung::Bounds => Check::Bounds,
            Rung::Stale => Check::Stale(promise::staleness(self.guarantee())),
            Rung::Final => Check::Converged,
            Rung::CrashLoss => Check::CrashLoss,
        }
    }

    /// Each check that must hold under every fault, and the loss that it forgives.
    pub fn promised(&self) -> Vec<(Check, Loss)> {
        let (end, loss) = match self.promise {
            Rung::Final => (None, Loss::Nothing),
            Rung::CrashLoss => (None, Loss::PlainAdds),
            _ => (Some(Check::Converged), Loss::Nothing),
        };
        let rules = [Check::Caps, Check::CountedOnce, Check::Progress];
        let checks = [self.rung()].into_iter().chain(end).chain(rules);
        checks.map(|check| (check, loss)).collect()
    }
}

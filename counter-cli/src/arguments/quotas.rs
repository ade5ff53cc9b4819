//! The commands of reservations and rate limits.

use std::time::Duration;

use clap::{Args, Subcommand};
use counter_core::protocol::duration;
use counter_store::limiter::Rate;

use super::selecting::One;

#[derive(Subcommand)]
pub enum ReservationCommand {
    /// Set units aside under a cap, and print how many remain; refused if they do not fit
    #[command(allow_negative_numbers = true)]
    Reserve(Reserve),
    /// End a reservation, add what the work has cost, and print the value; a repeat adds nothing
    #[command(allow_negative_numbers = true)]
    Commit {
        #[command(flatten)]
        counter: One,
        /// The cost, which may pass the estimate and the cap [default: the amount reserved]
        amount: Option<i64>,
        /// The reservation's id; if this period lacks it, the one that has it is meant
        #[arg(long = "as", value_name = "R")]
        reservation: String,
    },
    /// End a reservation, and add nothing
    #[command(allow_negative_numbers = true)]
    Cancel {
        #[command(flatten)]
        counter: One,
        /// The reservation's id; if this period lacks it, the one that has it is meant
        #[arg(long = "as", value_name = "R")]
        reservation: String,
    },
    /// Print each open reservation's name, period, id, own id, amount, what expiry does, and deadline
    Reservations {
        /// Only those on the counters of this name
        name: Option<String>,
        /// Cancel them, and print how many there were
        #[arg(long)]
        cancel_all: bool,
    },
}

#[derive(Args)]
pub struct Reserve {
    #[command(flatten)]
    pub counter: One,
    /// The estimate, at least 1
    pub amount: i64,
    /// The most that the value and all held units may come to
    #[arg(long, value_name = "N")]
    pub cap: i64,
    /// An id for this piece of work; a repeat with it reserves nothing more
    #[arg(long = "as", value_name = "R")]
    pub reservation: String,
    /// How long it lasts if nobody ends it, such as 60s or 2h
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub ttl: Duration,
    /// Count the units as spent if it expires, instead of freeing them
    #[arg(long)]
    pub charge_on_expiry: bool,
}

#[derive(Args)]
pub struct Throttle {
    /// What is limited, such as "logins"
    pub name: String,
    /// Whose bucket it is, such as "user:9"
    pub id: String,
    /// How fast the bucket fills, such as 5/1h or 10/s; another rate has other buckets
    #[arg(long, value_name = "N/TIME", value_parser = rate)]
    pub rate: Rate,
    /// How much a full bucket holds [default: the rate's N]
    #[arg(long, value_name = "N")]
    pub burst: Option<u64>,
    /// How much to take; 0 only asks
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub cost: u64,
}

fn rate(text: &str) -> Result<Rate, String> {
    (text.parse()).map_err(|error: counter_store::Error| error.message().to_owned())
}

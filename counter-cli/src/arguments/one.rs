//! The commands that act on one counter.

use clap::Subcommand;

use super::{
    selecting::{One, Units},
    times::{Per, Range},
};

#[derive(Subcommand)]
pub enum OneCommand {
    /// Add to a counter, and print its value
    #[command(allow_negative_numbers = true)]
    Add {
        #[command(flatten)]
        counter: One,
        /// May be negative
        #[arg(default_value_t = 1)]
        delta: i64,
        /// Refuse to raise the value above this
        #[arg(long, value_name = "N")]
        cap: Option<i64>,
        /// Refuse to lower the value below this
        #[arg(long, value_name = "N")]
        floor: Option<i64>,
        /// Apply once, however often the command is repeated with this token
        #[arg(long, value_name = "T")]
        token: Option<String>,
        #[command(flatten)]
        per: Per,
    },
    /// Print a counter's value, or its sum over a range; 0 if it was never written
    #[command(allow_negative_numbers = true)]
    Get {
        #[command(flatten)]
        counter: One,
        #[command(flatten)]
        units: Units,
        #[command(flatten)]
        range: Range,
        /// Print "period<TAB>value" for each period of the range, and not their sum
        #[arg(long)]
        series: bool,
    },
    /// Replace a counter's value
    #[command(allow_negative_numbers = true)]
    Set {
        #[command(flatten)]
        counter: One,
        value: i64,
    },
    /// Remove a counter and forget its members
    #[command(allow_negative_numbers = true)]
    Remove(One),
    /// Count a member once, and print the value; a duplicate is refused
    #[command(allow_negative_numbers = true)]
    Join {
        #[command(flatten)]
        counter: One,
        member: String,
        /// Refuse to raise the value above this
        #[arg(long, value_name = "N")]
        cap: Option<i64>,
    },
    /// Stop counting a member, and print the value; a stranger is refused
    #[command(allow_negative_numbers = true)]
    Leave {
        #[command(flatten)]
        counter: One,
        member: String,
    },
}

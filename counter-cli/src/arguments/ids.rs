//! The commands about one member or one id.

use clap::Subcommand;

use super::selecting::{Named, Units};

#[derive(Subcommand)]
pub enum IdCommand {
    /// Print those of the ids whose counter has this member; it is a refusal if none has
    #[command(allow_negative_numbers = true)]
    IsMember {
        #[command(flatten)]
        named: Named,
        member: String,
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Forget a member in every counter and period, keep the values, and print of how many counters
    /// it was a member; it can then be counted anew
    #[command(allow_negative_numbers = true)]
    Erase {
        member: String,
        /// Only in the counters of this name
        name: Option<String>,
    },
    /// Print "name<TAB>period<TAB>id<TAB>value" for each counter of an id, in every period
    #[command(allow_negative_numbers = true)]
    Show {
        id: String,
        /// Only the counters of this name
        name: Option<String>,
        #[command(flatten)]
        units: Units,
    },
    /// Remove an id's counters in every period, members included, and print how many there were
    #[command(allow_negative_numbers = true)]
    Forget {
        id: String,
        /// Only the counters of this name
        name: Option<String>,
    },
    /// Rename an id in every period, and print how many counters moved; where the new id has one,
    /// the values add up and a member of both counts once
    #[command(allow_negative_numbers = true)]
    Move {
        /// What is counted, such as "likes"
        name: String,
        /// The id that goes away
        from: String,
        /// The id that gets its counts
        to: String,
    },
}

//! The command line.

mod bulk;
mod ids;
mod one;
mod purpose;
mod quotas;
mod selecting;
mod times;
mod transfer;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use counter_store::Batch;

pub use self::{
    bulk::{Addition, Purge, Reconcile, Top},
    ids::IdCommand,
    one::OneCommand,
    quotas::{ReservationCommand, Reserve, Throttle},
    selecting::{Many, One, Units},
    times::{Range, TimeCommand},
    transfer::{Count, Export, Format, Import},
};
use crate::options::StoreOptions;

/// Exact counters in SQLite, PostgreSQL, MySQL, MariaDB, Redis or Valkey.
#[derive(Parser)]
#[command(
    name = "counter",
    version,
    after_help = "Exit status: 0 done, 1 error, 2 usage, 3 refused."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print results and errors as JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    OnStore(StoreCommand),
    /// Print what each journal in a folder holds; needs no database, and works while they are in use
    Journal {
        /// The journals' folder, which `counter writers` shows
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Check the database, the account and the cache, and print each finding with its remedy;
    /// changes nothing
    Doctor,
    /// Upgrade the tables of an earlier release; opening a store does so too
    Migrate {
        /// Print the SQL, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Load a dump into an empty store
    Restore {
        /// What `counter dump` wrote; "-" is standard input
        file: PathBuf,
    },
    /// Print the SQL that creates the tables, for an account that may not; connects to nothing
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn uses_store_options(&self) -> bool {
        !matches!(self, Self::Journal { .. } | Self::Completions { .. })
    }
}

#[derive(Subcommand)]
pub enum StoreCommand {
    #[command(flatten)]
    One(OneCommand),
    /// Print "id<TAB>value" for each counter of a name, by id
    List {
        #[command(flatten)]
        counters: Many,
        #[command(flatten)]
        units: Units,
        #[command(flatten)]
        range: Range,
    },
    /// Print the highest counters of a name
    Top(Top),
    /// Print a counter's members, one a line, in the order of their bytes
    #[command(allow_negative_numbers = true)]
    Members(One),
    #[command(flatten)]
    Id(IdCommand),
    #[command(flatten)]
    Time(TimeCommand),
    #[command(flatten)]
    Reservation(ReservationCommand),
    /// Take from a token bucket, and print what remains; if refused, print the seconds to wait
    #[command(allow_negative_numbers = true)]
    Throttle(Throttle),
    /// Apply a batch of operations, all or nothing, and print "name<TAB>period<TAB>id<TAB>value" for
    /// each of its counters
    #[command(after_help = crate::batch::HELP)]
    Apply {
        /// The batch as JSON; standard input if absent or "-"
        file: Option<PathBuf>,
        /// What that holds. It is read before the store is opened.
        #[arg(skip)]
        batch: Batch,
    },
    /// Add 1 for each non-empty line, the line being the id, and print how many were counted
    Count(Count),
    /// Write values, as they were at one moment, as CSV with the header name,period,id,value
    Export(Export),
    /// Set the values in a CSV file, and print how many there were
    Import(Import),
    /// Set a name's counters right from a query, and print "id<TAB>before<TAB>after" for each change
    Reconcile(Reconcile),
    /// Write the whole store, with its members, tokens and reservations, for `counter restore`
    Dump {
        /// Go on if a store in Redis changes meanwhile, though the result is then not of one moment
        #[arg(long)]
        anyway: bool,
    },
    /// Wait until every write-behind process has stored all that it has acknowledged, and store
    /// what dead ones left in the journals' folder
    Flush,
    /// Store what dead processes left in the journals' folder, and remove their journals
    Drain {
        /// Also apply journals that were written for another place, may have been applied long ago,
        /// or predate a set or recount of their counters; and what can be read of damaged ones
        #[arg(long)]
        anyway: bool,
    },
    /// Print the outcome of the batch that first used a token
    Token { token: String },
    /// Remove a name's counters in one period or in the old ones, and print how many there were
    Purge(Purge),
    /// Make the view counter_counts, for joins with your own tables
    View(Addition),
    /// Make an index on a name's values, for `top` and for such joins; it makes writes cost more
    Index {
        /// What is counted, such as "likes"
        name: String,
        #[command(flatten)]
        addition: Addition,
    },
    /// Clear expired tokens and reservations, idle rate limits, periods past COUNTER_RETENTION, and what removed counters left behind
    Maintain,
    /// Print the store's format, identity, sizes, silent writers, reservations and pending adds, and for Redis
    /// how evenly its partitions and primaries are filled
    Status,
    /// Print each write-behind writer's id, seconds of silence, host, process, journal and state,
    /// and under it what it holds
    Writers {
        #[command(subcommand)]
        action: Option<WriterAction>,
    },
}

#[derive(Subcommand)]
pub enum WriterAction {
    /// Fence a writer, count the units that it holds as spent, and print them
    Retire {
        id: u64,
        /// Free its units instead; if it had spent them, caps can be passed by as many
        #[arg(long)]
        release: bool,
    },
}

//! The command line.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};
use counter_store::{Key, Period, Result, Selection};

use crate::{options::StoreOptions, period, store::Purpose};

/// Exact counters in SQLite, PostgreSQL, MySQL or MariaDB.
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
    List(Many),
    /// Print the highest counters of a name
    Top {
        #[command(flatten)]
        counters: Many,
        /// How many
        #[arg(short = 'n', default_value_t = 10, value_name = "N")]
        count: usize,
    },
    /// Print a counter's members, one a line, in the order of their bytes
    #[command(allow_negative_numbers = true)]
    Members(One),
    /// Add 1 for each non-empty line, the line being the id, and print how many were counted
    Count(Count),
    /// Write values, as they were at one moment, as CSV with the header name,period,id,value
    Export(Export),
    /// Set the values in a CSV file, and print how many there were
    Import {
        /// Needs the columns name, id and value, and may have period; "-" is standard input
        file: PathBuf,
        /// Also replace the values of counters that have another one
        #[arg(long)]
        overwrite: bool,
    },
    /// Set a name's counters right from a query, and print "id<TAB>before<TAB>after" for each change
    Reconcile(Reconcile),
    /// Write the whole store, members and tokens included, for `counter restore`
    Dump,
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
    /// Remove a name's counters in one period, and print how many there were
    Purge(Purge),
    /// Clear expired tokens, and what removed counters left behind; an open store does so by itself
    Maintain,
    /// Print the store's format, identity, sizes and silent writers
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

impl StoreCommand {
    pub fn purpose(&self) -> Purpose {
        match self {
            Self::Count(count) => Purpose::Count(count.named.name.clone()),
            Self::One(
                OneCommand::Add { counter, .. }
                | OneCommand::Join { counter, .. }
                | OneCommand::Leave { counter, .. },
            ) => Purpose::Add(counter.named.name.clone()),
            Self::One(OneCommand::Get(_))
            | Self::List(_)
            | Self::Top { .. }
            | Self::Members(_)
            | Self::Export(_)
            | Self::Dump
            | Self::Token { .. }
            | Self::Reconcile(Reconcile { dry_run: true, .. })
            | Self::Status
            | Self::Writers { action: None }
            | Self::Purge(Purge { dry_run: true, .. }) => Purpose::Read,
            Self::One(OneCommand::Set { .. }) | Self::Import { .. } | Self::Reconcile(_) => {
                Purpose::Fill
            }
            Self::One(OneCommand::Remove(_))
            | Self::Flush
            | Self::Drain { .. }
            | Self::Purge(_)
            | Self::Maintain
            | Self::Writers { .. } => Purpose::Change,
        }
    }

    /// Whether it passes the barrier, which a dead process's journal would keep from being whole.
    pub fn waits_for_writers(&self) -> bool {
        self.replaces_values()
            || matches!(
                self,
                Self::Flush | Self::Dump | Self::Reconcile(Reconcile { dry_run: false, .. })
            )
    }

    /// Whether it shows values or is judged by them, so that it should see a dead process's adds.
    pub fn depends_on_values(&self) -> bool {
        matches!(
            self,
            Self::One(_) | Self::Count(_) | Self::List(_) | Self::Top { .. } | Self::Export(_)
        )
    }

    /// Whether it replaces values, on top of which other processes' buffered adds would land.
    pub fn replaces_values(&self) -> bool {
        matches!(
            self,
            Self::One(OneCommand::Set { .. } | OneCommand::Remove(_))
                | Self::Import { .. }
                | Self::Purge(Purge {
                    dry_run: false,
                    members: false,
                    ..
                })
        )
    }
}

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
    },
    /// Print a counter's value; 0 if it was never written
    #[command(allow_negative_numbers = true)]
    Get(One),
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

    fn period(&self) -> Result<Option<Period>> {
        self.period.as_deref().map(Period::new).transpose()
    }
}

#[derive(Args)]
pub struct One {
    #[command(flatten)]
    named: Named,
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
pub struct Count {
    #[command(flatten)]
    pub named: Named,
    /// UTF-8 text; standard input if absent or "-"
    pub file: Option<PathBuf>,
    /// Skip the lines that would raise their id's value above this
    #[arg(long, value_name = "N")]
    pub cap: Option<i64>,
}

#[derive(Args)]
pub struct Reconcile {
    #[command(flatten)]
    pub counters: Many,
    /// A SELECT on the same database whose rows are an id and its true value
    #[arg(long, value_name = "SQL")]
    pub query: String,
    /// Set the counters for which the query gives no row to 0
    #[arg(long)]
    pub zero_absent: bool,
    /// Make counters without a period, although the name has only counters with one so far
    #[arg(long, conflicts_with = "period")]
    pub all_time: bool,
    /// Print the corrections, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Export {
    /// Only this name
    pub name: Option<String>,
    /// Only this period
    #[arg(long, value_name = "LABEL", value_parser = period::from_argument)]
    pub period: Option<String>,
    /// Export counters that have members too, though the file cannot carry those
    #[arg(long)]
    pub values_only: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("when").required(true).args(["period", "all_time"])))]
pub struct Purge {
    #[command(flatten)]
    pub counters: Many,
    /// The counters that have no period, in place of --period
    #[arg(long)]
    all_time: bool,
    /// Forget the members only, and keep the values
    #[arg(long)]
    pub members: bool,
    /// Print how many counters there are, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

//! The arguments of the commands that go through many counters.

use clap::{ArgGroup, Args};
use counter_store::Recent;

use super::{
    selecting::Many,
    times::{Range, Zone},
};
use crate::period;

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    pub counters: Many,
    /// How many
    #[arg(short = 'n', default_value_t = 10, value_name = "N")]
    pub count: usize,
    /// The next page: go on after the row with this id and value, or after this printed line
    #[arg(long, value_name = "ID=VALUE", value_parser = last_row, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["from", "last"])]
    pub after: Option<(i64, String)>,
    #[command(flatten)]
    pub range: Range,
}

fn last_row(text: &str) -> Result<(i64, String), &'static str> {
    let halves = text
        .rsplit_once(['=', '\t'])
        .filter(|(id, _)| !id.is_empty());
    let row = halves.and_then(|(id, value)| Some((value.parse().ok()?, id.to_owned())));
    row.ok_or("write the id and the value of the last row that you have, as post:42=17")
}

#[derive(Args)]
pub struct Reconcile {
    #[command(flatten)]
    pub counters: Many,
    /// A SELECT on the same database whose rows are an id and its true value
    #[arg(long, value_name = "SQL")]
    pub query: String,
    /// The rows are an id and a member; each counter gets those members, and their number as its value
    #[arg(long)]
    pub members: bool,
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
#[command(group(ArgGroup::new("when").required(true).args(["period", "all_time", "before", "keep"])))]
pub struct Purge {
    #[command(flatten)]
    pub counters: Many,
    /// The counters that have no period, in place of --period
    #[arg(long)]
    all_time: bool,
    /// The periods before this one that are of its kind
    #[arg(long, value_name = "LABEL", value_parser = period::from_argument)]
    pub before: Option<String>,
    /// The periods before the latest so many of their kind, such as 48h, 90d, 12w or 6mo
    #[arg(long, value_name = "N")]
    pub keep: Option<Recent>,
    #[command(flatten)]
    pub zone: Zone,
    /// Forget the members only, and keep the values
    #[arg(long)]
    pub members: bool,
    /// Print how many counters there are, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Addition {
    /// Drop it instead
    #[arg(long)]
    pub drop: bool,
    /// Print the SQL, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

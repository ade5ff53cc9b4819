//! The arguments of the commands that read or write files.

use std::path::PathBuf;

use clap::Args;

use super::selecting::Named;
use crate::period;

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
pub struct Import {
    /// Needs the columns name, id and value, and may have period; "-" is standard input
    pub file: PathBuf,
    /// Also replace the values of counters that have another one
    #[arg(long)]
    pub overwrite: bool,
}

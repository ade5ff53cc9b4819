//! The arguments of the commands that read or write files.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::{selecting::Named, times::Per};
use crate::period;

#[derive(Args)]
pub struct Count {
    #[command(flatten)]
    pub named: Named,
    /// UTF-8 text, which may be gzipped; standard input if absent or "-"
    pub file: Option<PathBuf>,
    /// Skip the lines that would raise their id's value above this
    #[arg(long, value_name = "N", conflicts_with_all = ["resume", "follow", "amount", "member"])]
    pub cap: Option<i64>,
    /// Count only those lines of the file that no run with --resume has counted under this name
    #[arg(long, requires = "file")]
    pub resume: bool,
    /// As --resume, and then count new lines as they come, through rotations, until a signal
    #[arg(long, requires = "file")]
    pub follow: bool,
    /// Go on past lines that cannot be read, and say how many there were
    #[arg(long)]
    pub skip_bad: bool,
    #[command(flatten)]
    pub per: Per,
    #[command(flatten)]
    pub fields: Box<Fields>,
}

// How `count` reads a line.
#[derive(Args)]
pub struct Fields {
    /// What a line is
    #[arg(
        long,
        value_name = "FORMAT",
        ignore_case = true,
        default_value = "lines"
    )]
    pub format: Format,
    /// The field with the id; several are joined by spaces [default: line, or a web log's path]
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    pub id: Vec<String>,
    /// Count every line under this one id
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    pub fixed_id: Option<String>,
    /// The field with the time for --per [default: a web log's time, or else the clock]
    #[arg(long, value_name = "FIELD", requires = "per")]
    pub time: Option<String>,
    /// The field with the whole number to add, in place of 1
    #[arg(long, value_name = "FIELD")]
    pub amount: Option<String>,
    /// The field with a member, who counts once in each counter; several are joined by spaces
    #[arg(
        long,
        value_name = "FIELDS",
        value_delimiter = ',',
        conflicts_with = "amount"
    )]
    pub member: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// Text, whose only field is line
    Lines,
    /// A web server's log: ip, user, time, request, method, url, path, status and bytes
    Common,
    /// The same with referer and agent, as nginx writes by default
    Combined,
    /// A JSON object; a dot leads into an inner one, as in request.uri
    Json,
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
    /// Write text as ="007", which a spreadsheet does not turn into a number or a date
    #[arg(long)]
    pub spreadsheet: bool,
    /// Go on if a store in Redis changes meanwhile, though the result is then not of one moment
    #[arg(long)]
    pub anyway: bool,
}

#[derive(Args)]
pub struct Import {
    /// Needs the columns name, id and value, unless options name others, and may have period; "-" is
    /// standard input
    pub file: PathBuf,
    /// Also replace the values of counters that have another one
    #[arg(long)]
    pub overwrite: bool,
    /// Add the values to the counters; the same rows are never added twice
    #[arg(long, conflicts_with = "overwrite")]
    pub add: bool,
    /// Sum the rows that name the same counter
    #[arg(long)]
    pub sum: bool,
    /// Skip rows of totals: those whose first cell or id is this word, and those that name no counter
    #[arg(long, value_name = "WORD", num_args = 0..=1, require_equals = true, default_missing_value = "total")]
    pub skip_totals: Option<String>,
    /// Change nothing, and print "name<TAB>period<TAB>id<TAB>value" for each counter of the file
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub columns: Box<Sources>,
}

// Where `import` finds the parts of a counter.
#[derive(Args)]
pub struct Sources {
    /// The name of every row, in place of a column
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,
    /// The column with the names [default: name]
    #[arg(long, value_name = "TITLE", conflicts_with = "name")]
    pub name_column: Option<String>,
    /// The period of every row, in place of a column
    #[arg(long, value_name = "LABEL", value_parser = period::from_argument)]
    pub period: Option<String>,
    /// No row has a period, whatever dates the file holds
    #[arg(long, conflicts_with = "period")]
    pub all_time: bool,
    /// The column with the periods [default: period, if there is one]
    #[arg(long, value_name = "TITLE", conflicts_with_all = ["period", "all_time"])]
    pub period_column: Option<String>,
    /// The id of every row, in place of a column
    #[arg(long, value_name = "ID")]
    pub fixed_id: Option<String>,
    /// The column with the ids [default: id]
    #[arg(long, value_name = "TITLE", conflicts_with = "fixed_id")]
    pub id_column: Option<String>,
    /// The column with the values [default: value]
    #[arg(long, value_name = "TITLE")]
    pub value_column: Option<String>,
}

//! The suite's result, as a table, JSON, CSV or a page.

mod columns;
mod page;
mod plot;
mod summary;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use self::columns::{COLUMNS, row};
pub use self::summary::Report;
use super::{arguments::Arguments, failure::Failure};

pub struct Outputs {
    csv: Option<File>,
    page: Option<File>,
    json: bool,
    is_default: bool,
}

impl Outputs {
    pub fn create(arguments: &Arguments) -> Result<Self, Failure> {
        let naming = |path: &Path, error| format!("cannot write {}: {error}", path.display());
        for folder in arguments.histories.iter().chain(&arguments.schedules) {
            fs::create_dir_all(folder).map_err(|error| naming(folder, error))?;
        }
        let create = |path: &PathBuf| File::create(path).map_err(|error| naming(path, error));
        Ok(Self {
            csv: arguments.csv.as_ref().map(create).transpose()?,
            page: arguments.report.as_ref().map(create).transpose()?,
            json: arguments.json,
            is_default: arguments.is_default(),
        })
    }

    pub fn write(self, report: &Report) -> Result<(), Failure> {
        if let Some(file) = self.csv {
            let mut csv = csv::Writer::from_writer(file);
            csv.write_record(COLUMNS.map(|(name, _)| name))?;
            (report.cells.iter()).try_for_each(|run| csv.write_record(row(run)))?;
            csv.flush()?;
        }
        if let Some(mut file) = self.page {
            file.write_all(page::page(report).into_string().as_bytes())?;
        }
        if self.json {
            let mut json = serde_json::to_value(report)?;
            json["passes"] = report.passes().into();
            writeln!(io::stdout(), "{json:#}")?;
        } else {
            writeln!(io::stdout(), "{}", report.text())?;
        }
        if self.is_default {
            eprintln!(
                "These needed no server. With PostgreSQL, MariaDB and Redis installed, --all runs the rest."
            );
        }
        Ok(())
    }
}

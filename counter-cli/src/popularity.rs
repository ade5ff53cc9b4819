//! `counter view` and `counter index`.

use anyhow::Result;
use counter_store::SqlStore;
use serde_json::json;

use crate::{arguments::Addition, output::Report};

pub async fn view(sql: &SqlStore, addition: &Addition) -> Result<Report> {
    match (addition.dry_run, addition.drop) {
        (true, _) => return Ok(print(sql.view_sql(), addition)),
        (false, false) => sql.create_view().await?,
        (false, true) => sql.drop_view().await?,
    }
    Ok(Report::default())
}

pub async fn index(sql: &SqlStore, name: &str, addition: &Addition) -> Result<Report> {
    match (addition.dry_run, addition.drop) {
        (true, _) => return Ok(print(sql.index_sql(name)?, addition)),
        (false, false) => sql.create_index(name).await?,
        (false, true) => sql.drop_index(name).await?,
    }
    Ok(Report::default())
}

fn print((create, drop): (String, String), addition: &Addition) -> Report {
    let statement = if addition.drop { drop } else { create } + ";";
    Report::new(&statement, json!({"sql": statement}))
}

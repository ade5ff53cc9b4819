//! `counter doctor` and `counter migrate`, which look at a store before it opens.

use anyhow::{Result, ensure};
use counter_store::{Config, Severity, SqlStore};
use serde_json::json;

use crate::output::{Output, Report};

pub async fn examine(config: &Config, output: &mut Output) -> Result<Report> {
    let findings = config.examine().await;
    for finding in &findings {
        let (severity, check) = (finding.severity().code(), finding.check());
        let (message, remedy) = (finding.message(), finding.remedy());
        let json =
            || json!({"severity": severity, "check": check, "message": message, "remedy": remedy});
        let remedy = remedy
            .map(|it| format!("\n\tremedy: {it}"))
            .unwrap_or_default();
        output.line(format_args!("{severity}\t{check}\t{message}{remedy}"), json)?;
    }
    let problems = findings
        .iter()
        .filter(|it| it.severity() == Severity::Problem)
        .count();
    ensure!(problems == 0, "problems found: {problems}");
    Ok(Report::default())
}

pub async fn migrate(config: &Config, dry_run: bool, output: &mut Output) -> Result<Report> {
    let config = config.sql().create_missing(false);
    let script = config.migration().await?;
    if dry_run {
        if !script.is_empty() {
            output.line(
                format_args!("{}", script.trim_end()),
                || json!({"sql": script}),
            )?;
        }
        return Ok(Report::default());
    }
    counter_store::Counters::new(SqlStore::open(config.clone()).await?)
        .close()
        .await?;
    ensure!(
        config.migration().await?.is_empty(),
        "the upgrade is unfinished, as the store is read-only or its meta row was locked; run this again"
    );
    let word = if script.is_empty() {
        "up to date"
    } else {
        "upgraded"
    };
    Ok(Report::new(word, json!({"upgraded": !script.is_empty()})))
}

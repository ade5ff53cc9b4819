//! Figures that have no baseline.

pub mod growth;
pub mod latency;
pub mod processes;
pub mod redis_growth;
pub mod redis_shares;

use std::{env, process::Stdio};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use tokio::process::Command;

/// This program again, with these arguments.
fn again(arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(arguments)
        .stderr(Stdio::inherit())
        .kill_on_drop(true);
    Ok(command)
}

async fn answer<T: DeserializeOwned>(mut command: Command) -> Result<T> {
    let output = command
        .stdout(Stdio::piped())
        .spawn()?
        .wait_with_output()
        .await?;
    ensure!(output.status.success(), "a child process failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

//! Runs a program for what it prints.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}

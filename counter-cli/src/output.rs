//! Results, as text or as JSON.

use std::io::{self, BufWriter, Stdout, Write};

use serde_json::Value;

pub struct Output {
    json: bool,
    stdout: BufWriter<Stdout>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let stdout = BufWriter::new(io::stdout());
        Self { json, stdout }
    }

    pub fn line(
        &mut self,
        text: impl std::fmt::Display,
        json: impl Fn() -> Value,
    ) -> io::Result<()> {
        match self.json {
            true => writeln!(self.stdout, "{}", json()),
            false => writeln!(self.stdout, "{text}"),
        }
    }

    /// Prints nothing unless JSON was asked for.
    pub fn only_json(&mut self, json: Value) -> io::Result<()> {
        match self.json {
            true => writeln!(self.stdout, "{json}"),
            false => Ok(()),
        }
    }

    /// For results that have one format only.
    pub fn raw(&mut self) -> &mut impl Write {
        &mut self.stdout
    }
}

/// What a command prints once the store has closed: only then is a buffered write safe.
#[derive(Default)]
pub struct Report {
    pub text: Option<String>,
    pub json: Option<Value>,
    /// Why the store refused.
    pub refusal: Option<String>,
}

impl Report {
    pub fn new(text: impl ToString, json: Value) -> Self {
        Self {
            text: Some(text.to_string()),
            json: Some(json),
            refusal: None,
        }
    }

    pub fn print(&self, output: &mut Output) -> io::Result<()> {
        match (&self.text, &self.json) {
            (Some(text), Some(json)) => output.line(text, || json.clone()),
            (None, Some(json)) => output.only_json(json.clone()),
            _ => Ok(()),
        }
    }
}

//! Results, as text or as JSON.

use std::{
    fmt,
    io::{self, BufWriter, Stdout, Write},
};

use counter_store::Key;
use serde_json::{Value, json};

pub struct Output {
    json: bool,
    stdout: BufWriter<Stdout>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let stdout = BufWriter::new(io::stdout());
        Self { json, stdout }
    }

    pub fn line(&mut self, text: impl fmt::Display, json: impl Fn() -> Value) -> io::Result<()> {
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

    /// One "name<TAB>value" a line, or one object.
    pub fn of_fields<const N: usize>(fields: [(&str, Value); N]) -> Self {
        let line = |(name, value): &(&str, Value)| format!("{name}\t{}", plain(value));
        let text = Vec::from_iter(fields.iter().map(line)).join("\n");
        Self::new(text, fields.into_iter().collect())
    }

    pub fn print(&self, output: &mut Output) -> io::Result<()> {
        match (&self.text, &self.json) {
            (Some(text), Some(json)) => output.line(text, || json.clone()),
            (None, Some(json)) => output.only_json(json.clone()),
            _ => Ok(()),
        }
    }
}

/// One line with tabs between its values, or one object.
#[derive(Clone, Default)]
pub struct Columns(Vec<(&'static str, Value)>);

impl Columns {
    pub fn of_key(key: &Key) -> Self {
        let named = Self::default().and("name", key.name());
        named.and("period", key.period()).and("id", key.id())
    }

    pub fn and(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.0.push((name, value.into()));
        self
    }

    pub fn then(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn json(&self) -> Value {
        self.0.iter().cloned().collect()
    }

    pub fn print(&self, output: &mut Output) -> io::Result<()> {
        output.line(self, || self.json())
    }

    pub fn report(&self) -> Report {
        Report::new(self, self.json())
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = self.0.iter().map(|(_, value)| plain(value));
        f.write_str(&Vec::from_iter(texts).join("\t"))
    }
}

/// A value as a column of text, with a dash for none.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    }
}

/// Keys and amounts, each on an indented line under what came before.
pub fn indented(amounts: &[(Key, i64)]) -> String {
    let line = |(key, amount): &(Key, i64)| format!("\n\t{key}\t{amount}");
    amounts.iter().map(line).collect()
}

/// Keys and amounts as an array of objects, with the amount in the field `field`.
pub fn keyed(field: &str, amounts: &[(Key, i64)]) -> Value {
    let object = |(key, amount): &(Key, i64)| json!({"name": key.name(), "period": key.period(), "id": key.id(), field: amount});
    amounts.iter().map(object).collect()
}

//! The outcomes of batches that had a token. A row with no outcome was only made to be locked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use counter_core::{
    commit::{Step, Wait},
    limits::TOKEN_BYTES,
    protocol::dump::token_record,
    rules::{Effects, TokenRecord},
};

use super::{
    layout::{Layout, Table},
    locker::Locker,
};
use crate::{
    dialect::Input::{self, Int, LongText, Text},
    failures::malformed,
    link::Link,
    statement::{Given, Statement},
    wire::Cell,
};

pub(super) const TABLE: Table = Table {
    suffix: "tokens",
    int_column: "expires_ms",
    definition: |dialect, names| {
        let (tokens, types) = (names.of("tokens"), &dialect.definitions);
        let ([token, hex], index) = (
            [TOKEN_BYTES, 32].map(types.text),
            names.bare("tokens_by_expiry"),
        );
        let (inline_index, index) = match types.has_inline_indexes {
            true => (",\n    INDEX by_expiry (expires_ms)", String::new()),
            false => (
                "",
                format!("CREATE INDEX IF NOT EXISTS {index} ON {tokens} (expires_ms);\n"),
            ),
        };
        format!(
            "CREATE TABLE IF NOT EXISTS {tokens} (
    token {token} PRIMARY KEY,
    fingerprint {hex},
    outcome {} NOT NULL,
    expires_ms {} NOT NULL{inline_index}
){};\n{index}",
            types.long_text, types.int, types.options
        )
    },
};

/// A token, the two texts of its record, and a time.
pub(crate) const INPUTS: [Input; 4] = [Text(TOKEN_BYTES), Text(32), LongText, Int];
const RECORD: &str = "fingerprint, outcome";

pub(crate) struct Tokens {
    locker: Locker<String, (String, String)>,
    write: Statement,
    delete: Statement,
    change_something: Option<Arc<str>>,
    retention: Duration,
}

impl Tokens {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, tokens) = (layout.dialect, layout.names.of("tokens"));
        let upsert = |given: &Given, record: &str, life: &str, assignments: &str| {
            let rows = format!("SELECT {record}, {} + {life} {}", dialect.now, given.from());
            dialect.upsert(
                &tokens,
                &["token"],
                &format!("{RECORD}, expires_ms"),
                &rows,
                assignments,
            )
        };
        let lock = |given: &Given| {
            let ([token], empty) = (given.cells(), dialect.empty_text);
            let life = layout.token_retention.as_millis().to_string();
            let keep = format!("expires_ms = {tokens}.expires_ms");
            upsert(given, &format!("{token}, {empty}, {empty}"), &life, &keep)
        };
        let write = |given: &Given| {
            let [.., life] = given.cells::<4>();
            let [print, outcome, expires] =
                dialect.inserted(["fingerprint", "outcome", "expires_ms"]);
            let replace =
                format!("fingerprint = {print}, outcome = {outcome}, expires_ms = {expires}");
            upsert(given, &given.list(3), life, &replace)
        };
        Self {
            locker: Locker::new(dialect, &INPUTS[..1], (&tokens, &["token"]), lock, RECORD),
            write: Statement::for_any(dialect, &INPUTS, write),
            delete: Statement::delete(dialect, &INPUTS[..1], &tokens, &["token"]),
            change_something: dialect
                .inserts
                .change_something
                .map(|it| it(&tokens).into()),
            retention: layout.token_retention,
        }
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        tokens: &[String],
    ) -> Step<BTreeMap<String, TokenRecord>> {
        let rows = self.locker.lock(link, wait, &cells_of(tokens)).await?;
        let used = tokens
            .iter()
            .zip(rows)
            .filter(|(_, (_, outcome))| !outcome.is_empty());
        used.map(|(token, (print, outcome))| Ok((token.clone(), decode(&print, &outcome)?)))
            .collect()
    }

    pub(super) async fn store(&self, link: &mut dyn Link, effects: &Effects) -> Step<()> {
        let records = effects.tokens.values().map(|(record, _)| encode(record));
        let (records, mut cells): (Vec<_>, _) = (records.collect::<Step<_>>()?, Vec::new());
        for ((token, (_, life)), [print, outcome]) in effects.tokens.iter().zip(&records) {
            cells.extend([token, print, outcome].map(|text| Cell::Text(text)));
            cells.push(Cell::Int(life.unwrap_or(self.retention).as_millis() as i64));
        }
        self.write.run(link, &cells).await?;
        if let Some(script) = self.change_something.as_ref().filter(|_| effects.confirms) {
            link.execute(script).await?;
        }
        self.delete(link, &effects.spent_tokens).await
    }

    pub(crate) async fn delete(&self, link: &mut dyn Link, tokens: &[String]) -> Step<()> {
        self.delete.run(link, &cells_of(tokens)).await.map(drop)
    }
}

fn cells_of(tokens: &[String]) -> Vec<Cell<'_>> {
    tokens.iter().map(|token| Cell::Text(token)).collect()
}

/// A record's two columns: hexadecimal digits, and JSON.
fn encode(record: &TokenRecord) -> Step<[String; 2]> {
    let outcome = serde_json::to_string(&record.outcome).map_err(malformed)?;
    Ok([digits(record.fingerprint), outcome])
}

pub(crate) fn digits(fingerprint: [u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(fingerprint))
}

/// The JSON of a batch that applied has each reading's value, held units and version, with commas
/// between. This is the text before and after the numbers of one of its `count` readings.
pub(crate) fn around_reading(index: usize, count: usize) -> [&'static str; 2] {
    let before = match index {
        0 => r#"{"refused":null,"readings":[["#,
        _ => ",[",
    };
    [before, if index + 1 == count { "]]}" } else { "]" }]
}

pub(crate) fn decode(digits: &str, outcome: &str) -> Step<TokenRecord> {
    token_record(digits, outcome).map_err(|_| malformed("token record"))
}

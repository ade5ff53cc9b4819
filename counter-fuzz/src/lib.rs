//! Gives any bytes to the parsers that this project wrote. None may panic, hang or show a password.

mod journal;
// The command has no library, so its files are compiled here again.
#[allow(dead_code)]
#[path = "../../counter-cli/src/count/record.rs"]
mod record;
#[path = "../../counter-cli/src/count/web_log.rs"]
mod web_log;

use std::time::Duration;

use counter_check::history::{Check, Checker, History};
use counter_core::protocol::{dump::token_record, duration, redact_url};
use counter_redis::{
    partitioned::rows::{decode_token, encode_token},
    protocol::{Claim, read_entry},
};

use self::{arguments::Format, record::Record};

/// What `record.rs` takes from the command's own module of this name.
mod arguments {
    #[derive(Clone, Copy)]
    pub enum Format {
        Lines,
        Common,
        Combined,
        Json,
    }
}

/// Tells whether the parser accepted the input, and panics if it misbehaved.
pub type Target = fn(&[u8]) -> bool;

/// Each has a folder of the same name in `inputs`.
pub const TARGETS: [(&str, Target); 6] = [
    ("cache-entry", cache_entry),
    ("history", history),
    ("journal", journal::journal),
    ("log-line", log_line),
    ("token-outcome", token_outcome),
    ("url", url),
];

fn cache_entry(input: &[u8]) -> bool {
    let read = |name: &[u8]| read_entry(name, input, Duration::from_secs(60));
    let [own, other] = [read(b"own"), read(b"other")];
    let is_filled = |it: &Claim| matches!(it, Claim::Filled(_));
    assert!(
        !is_filled(&own) || !is_filled(&other),
        "it passes for two counters"
    );
    own != Claim::Unavailable
}

/// Whatever can be read must also be judged, and come back the same from our own format.
fn history(input: &[u8]) -> bool {
    let Ok(history) = History::parse(input) else {
        return false;
    };
    let mut written = Vec::new();
    history.write(&mut written).unwrap();
    assert_eq!(History::parse(&written).unwrap().calls(), history.calls());
    let checker = Checker::new(&history).budget(1_000);
    let rules = [
        Check::OwnWrites,
        Check::Caps,
        Check::CountedOnce,
        Check::NoTornBatch,
        Check::Delivers,
    ];
    for check in Check::rungs(1_000).into_iter().chain(rules) {
        drop(checker.judge(check).map(|it| it.to_string()));
    }
    true
}

fn log_line(input: &[u8]) -> bool {
    let line = String::from_utf8_lossy(input);
    let has_time = |format| {
        let Ok(record) = Record::parse(&line, format) else {
            return false;
        };
        for name in web_log::FIELDS.into_iter().chain(["request.uri"]) {
            drop((record.text(name), record.amount(name)));
        }
        record.time("time").is_ok()
    };
    let formats = [
        Format::Lines,
        Format::Common,
        Format::Combined,
        Format::Json,
    ];
    formats.map(has_time).contains(&true)
}

/// As JSON, which SQL stores, or as the bytes that Redis does. Either must fit the other's form.
fn token_outcome(input: &[u8]) -> bool {
    let from_json = token_record("0", &String::from_utf8_lossy(input)).ok();
    let Some(record) = from_json.or_else(|| Some(decode_token(input).ok()?.0)) else {
        return false;
    };
    let json = serde_json::to_string(&record.outcome).unwrap();
    assert_eq!(token_record("0", &json).unwrap().outcome, record.outcome);
    decode_token(&encode_token(&record, Duration::ZERO)).is_ok()
}

/// `PASSWORD` is put in wherever a URL can carry one, before and after the input's own text.
fn url(input: &[u8]) -> bool {
    const PASSWORD: &str = "Xq7zKw";
    let text = String::from_utf8_lossy(input);
    let refusals = |url: &str| {
        let sql = counter_sql::check_url(url).map_err(|it| format!("{it} {it:?}"));
        [sql.err(), counter_redis::protocol::check_url(url).err()]
    };
    drop(duration::parse(&text));
    if let Some((scheme, rest)) = text.split_once("://").filter(|_| !text.contains(PASSWORD)) {
        let (typed, place) = rest.split_once('\n').unwrap_or(("", rest));
        for url in [
            format!("{scheme}://user:{PASSWORD}{typed}{PASSWORD}@{place}"),
            format!("{scheme}://host/0?password={PASSWORD}{typed}{PASSWORD}"),
        ] {
            for shown in refusals(&url)
                .into_iter()
                .flatten()
                .chain([redact_url(&url)])
            {
                assert!(!shown.contains(PASSWORD), "{url:?} shows {shown:?}");
            }
        }
    }
    refusals(&text).contains(&None)
}

//! Files as Jepsen, Maelstrom and killed processes leave them.

use counter_check::history::{Check, Checker, History, Recorder, Request, Response};
use counter_core::Batch;

use crate::simulate::key;

const EDN: &str = r#"{:type :invoke, :f :add, :value 5, :process 0}
{:process 0, :value 5, :f :add, :type :ok, :time 12}
{:type :info, :f :start-partition, :process :nemesis, :value [:isolated {"n1" #{"n2" "n3"}}]}
{:type :invoke, :f :add, :value -2, :process 1}
{:type :info, :f :add, :value -2, :process 1, :error {:type :timeout, :at #inst "2024-01-02"}}
{:type :invoke, :f :add, :value 100, :process 2}
{:type :fail, :f :add, :value 100, :process 2, :error "a \"quoted\" } brace"}
{:type :invoke, :f :read, :value nil, :process 0, :final? true}
{:type :ok, :f :read, :value 3, :process 0, :final? true}
"#;

const JSON: &str = r#"{"type":"invoke","f":"add","value":5,"process":0}
{"process":0,"value":5,"f":"add","type":"ok","time":12}
{"type":"info","f":"start-partition","process":"nemesis","value":["isolated",{"n1":["n2"]}]}
{"type":"invoke","f":"add","value":-2,"process":1}
{"type":"info","f":"add","value":-2,"process":1,"error":{"type":"timeout"}}
{"type":"invoke","f":"add","value":100,"process":2}
{"type":"fail","f":"add","value":100,"process":2}
{"type":"invoke","f":"read","value":null,"process":0,"final?":true}
{"type":"ok","f":"read","value":3,"process":0,"final?":true}
"#;

pub fn parse(text: &str) -> History {
    History::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

pub fn complaint(text: &str) -> String {
    History::parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn every_spelling_is_the_same_history() {
    let history = parse(EDN);
    assert_eq!(history.calls().len(), 4);
    let spellings = [
        format!("[{EDN}]"),
        format!("; a run\n({EDN})\n; its end"),
        format!("\u{feff}\r\n{}", EDN.replace('\n', "\r\n\r\n")),
        EDN.replace("\n{", "\n#jepsen.history.Op{"),
        EDN.replace(":value 5", ":value 5N").replace(',', ""),
        format!("#_{{:type :ok}} {EDN} #_{{:type :ok}}"),
        JSON.to_owned(),
        format!("[\n  {}\n]", JSON.trim().replace('\n', ",\n  ")),
    ];
    for spelling in spellings {
        assert_eq!(parse(&spelling), history, "{spelling}");
    }
    let utf16 = format!("\u{feff}{JSON}");
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(History::parse(&utf16).unwrap(), history);
}

#[test]
fn an_info_may_have_happened_and_a_fail_has_not() {
    for (value, holds) in [(3, true), (5, true), (4, false), (103, false)] {
        let history = parse(&EDN.replace(":value 3", &format!(":value {value}")));
        for check in [Check::Linearizable, Check::Converged] {
            assert_eq!(Checker::new(&history).check(check).holds(), holds);
        }
    }
}

#[test]
fn bad_input_names_its_place() {
    let header = "{\"counter-history\":{\"version\":1}}\n";
    let end = r#"{"end":{"call":7,"time":1,"response":"done"}}"#;
    for (text, place, cause) in [
        (EDN.replace(":value 3", ":value 3.5"), 9, "not an integer"),
        (EDN.replace(":value -2", ":value nil"), 4, "is missing"),
        (EDN.replace(":f :read", ":f :cas"), 8, "only add and read"),
        (EDN.replace(":fail", ":failed"), 7, "not invoke, ok"),
        (EDN.replacen(":process 0", ":process 8", 1), 2, "invoked"),
        (EDN[..EDN.len() - 9].to_owned(), 9, "ends inside"),
        (format!("[{EDN}"), 10, "closing ]"),
        (format!("{EDN}}}"), 10, "not EDN"),
        (format!("{EDN}42"), 10, "must be a map"),
        (EDN.replace("100", "99999999999999999999"), 6, "64-bit"),
        (JSON.replace("100,", "100"), 6, "expected"),
        (JSON.replace(":3,", ":\"3\","), 9, "not an integer"),
        (format!("{header}{end}\n"), 2, "not in flight"),
        (format!("{header}{{\"stop\":1}}\n"), 2, "unknown variant"),
        (header.replace('1', "2"), 1, "version 2"),
    ] {
        let complaint = complaint(&text);
        let is_placed = complaint.starts_with(&format!("line {place}, "));
        assert!(is_placed && complaint.contains(cause), "{complaint}");
    }
    assert_eq!(complaint(" \n"), "the file is empty");
    for nothing in ["[]", "; only a comment", EDN.lines().nth(2).unwrap()] {
        assert!(complaint(nothing).contains("no add and no read"));
    }
}

#[test]
fn endless_nesting_is_refused() {
    for opener in ["[", "{:a ", "#{", "#tag ", "#_", "{\"a\":"] {
        let text = format!("{}{}", &opener[..1], opener.repeat(200_000));
        assert!(complaint(&text).starts_with("line 1, "), "{opener}");
        let closed = format!("{{:a {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
        assert!(complaint(&closed).starts_with("line 1, "));
    }
}

#[test]
fn a_file_cut_anywhere_never_panics() {
    for text in [EDN, JSON] {
        let text = text.replace("timeout", "délai");
        let cuts = (0..text.len()).map(|length| History::parse(&text.as_bytes()[..length]));
        assert_eq!(cuts.filter(Result::is_ok).count(), 2 * 9 - 1);
    }
}

#[test]
fn a_record_survives_a_kill_at_any_byte() {
    let mut bytes = Vec::new();
    let recorder = Recorder::new(&mut bytes).unwrap();
    let add = Request::Apply(Batch::new().join(&key(0), "zoë"));
    let ticket = recorder.begin(1, 5, &add).unwrap();
    recorder.end(ticket, 6, &Response::Done).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let paths = ["whole", "cut"].map(|name| folder.path().join(name));
    std::fs::write(&paths[0], &bytes).unwrap();
    let mut stages = Vec::new();
    for length in 0..=bytes.len() {
        std::fs::write(&paths[1], &bytes[..length]).unwrap();
        let history = History::read_all(&paths).unwrap();
        stages.push(history.calls().get(1).map(|call| call.response().clone()));
    }
    stages.dedup();
    assert_eq!(
        stages,
        [None, Some(Response::Unknown), Some(Response::Done)]
    );
}

/// The fixture never changes: a new format gets a new one.
#[test]
fn a_history_of_format_1_still_opens() {
    let history = History::parse(include_bytes!("format-1.jsonl")).unwrap();
    assert_eq!(
        (history.calls().len(), history.crashes()),
        (6, &[(2, 60)][..])
    );
    let told = history.calls()[1].to_string();
    assert!(
        told.contains("in 5..=9") && told.contains("refused"),
        "{told}"
    );
    let checker = counter_check::history::Checker::new(&history);
    assert!(
        checker
            .check(counter_check::history::Check::Linearizable)
            .holds()
    );
    assert_eq!(checker.figures().unknown, 1);
}

#[test]
fn bytes_that_are_not_text_name_their_line() {
    let mut ours = Vec::new();
    let mut history = History::new();
    for id in ["é", "è"] {
        history.begin(1, 5, Request::Apply(Batch::new().join(&key(0), id)));
    }
    history.write(&mut ours).unwrap();
    let ours = String::from_utf8(ours).unwrap();
    let latin1 = |text: &str| Vec::from_iter(text.chars().map(|c| u8::try_from(c).unwrap()));
    let theirs = [EDN, JSON].map(|text| text.replace("timeout", "délai"));
    for (text, line) in [(&ours, 2), (&theirs[0], 5), (&theirs[1], 5)] {
        let error = History::parse(&latin1(text)).unwrap_err();
        assert_eq!(error.line(), Some(line));
        assert!(error.to_string().ends_with("not UTF-8"), "{error}");
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, latin1(&ours)).unwrap();
    assert_eq!(History::read_all([&file]).unwrap_err().line(), Some(2));

    let marked = format!("\u{feff}{ours}");
    let halved = marked
        .encode_utf16()
        .map(|it| if it == 0xe8 { 0xd800 } else { it });
    let halved = Vec::from_iter(halved.flat_map(u16::to_le_bytes));
    assert_eq!(History::parse(&halved).unwrap_err().line(), Some(3));
    let stray = [EDN.as_bytes(), b"\xc3"].concat();
    assert_eq!(History::parse(&stray).unwrap_err().line(), Some(10));
}

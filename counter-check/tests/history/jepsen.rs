//! Jepsen's histories, as its many test suites write them.

use counter_check::history::{Check, Checker, History};

use crate::files::{complaint, parse};

/// Operations of one process: `f`, the value invoked, and the value of the `ok`.
fn edn(operations: &[[&str; 3]]) -> String {
    String::from_iter(operations.iter().map(|[f, asked, told]| {
        format!(
            "{{:type :invoke, :f :{f}, :value {asked}, :process 0}}\n\
             {{:type :ok, :f :{f}, :value {told}, :process 0}}\n"
        )
    }))
}

fn verdict(text: &str, check: Check) -> &'static str {
    let history = parse(text);
    let verdict = Checker::new(&history).judge(check);
    verdict.map_or("nothing", |it| it.name())
}

fn linearizable(operations: &[[&str; 3]]) -> &'static str {
    verdict(&edn(operations), Check::Linearizable)
}

const PRINTED: &[&str] = &[
    "[##Inf ##-Inf ##NaN 1.0E-4 -7/3 1/99999999999999999999 99999999999999999999N 1.5M 0x1f]",
    r#""caf\u00e9 \ud83d\ude00 \ud800 \b\f\0 \\ \" ; } ""#,
    "\"two\nlines, é\"",
    r#"[\a \newline \u00e9 \( \} \" \; \\ \, \é]"#,
    r#"#object[java.net.Socket 0x5e2de80c "Socket[addr=n1]"]"#,
    r#"#object["[B" 0x1b "[B@1b"]"#,
    "#error {\n :cause nil\n :via [{:type java.io.IOException, :at [a.b$c__1 <init> nil -1]}]}",
    r#"[#"\d+\"[}" #'a.b/c #inst "2024-01-02T03:04:05Z" #uuid "0-0-0-0-0" #=(a.B/c 1)]"#,
    "#:db{:id 1, :_/x #a.b.Node{:up? true}}",
    "{:node :10.0.0.1, ::a :a/b/c, :n1:6379 'x, :made from text}",
    "#{##NaN ##NaN #{} ()}",
    "^{:line 1} (a #_#_ b c ; ) \n)",
    "{:type :ok, :f :add, :value 9, :process 0}",
];

#[test]
fn whatever_clojure_prints_is_passed_over() {
    let text = |form: &str| {
        format!(
            "{{:type :info, :f :start, :value {form}, :process :nemesis}}
             {{:type :invoke, :f :add, :value 1, :process 0}}
             #jepsen.history.Op{{:exception {form}, :type :info, :f :add, :value 1, :process 0}}
             {{:type :info, :f :bump, :value {form}, :process :clock-nemesis}}
             {{:type :info, :f :final-read, :process :nemesis}}"
        )
    };
    let plain = parse(&text("nil"));
    assert_eq!(plain.calls().len(), 1);
    for form in PRINTED {
        assert_eq!(parse(&text(form)), plain, "{form}");
        assert_eq!(parse(&format!("[{}]", text(form))), plain, "{form}");
    }
    let json = r#"{"type":"info","f":"start","value":["\ud800",1e999],"process":"nemesis"}
        {"type":"invoke","f":"add","value":1.0,"process":0}
        {"type":"info","f":"add","process":0,"error":["\udc00",1e999]}"#;
    assert_eq!(parse(json), plain);
}

#[test]
fn no_damage_makes_the_reader_panic() {
    let whole = format!(
        "{{:error [{}] :type :invoke :f :read :process 0}}",
        PRINTED.join(" ")
    );
    let mut refused = 0;
    for (at, character) in whole.char_indices() {
        let (before, after) = (&whole[..at], &whole[at + character.len_utf8()..]);
        assert!(History::parse(before.as_bytes()).is_err(), "{before}");
        for put in ["", "\\", "#", "\"", "^", ":", "é", "]"] {
            let text = [before, put, after].concat();
            refused += usize::from(History::parse(text.as_bytes()).is_err());
        }
    }
    assert!(refused > whole.len(), "{refused}");
}

#[test]
fn each_name_of_an_operation_has_its_meaning() {
    for (write, value) in [
        (["add", "-3", "-3"], -3),
        (["add", "3M", "3M"], 3),
        (["inc", "nil", "nil"], 1),
        (["incr", "4", "4"], 4),
        (["increment", "4.0", "4.0"], 4),
        (["dec", "nil", "nil"], -1),
        (["decr", "2", "2"], -2),
        (["decrement", "2N", "2N"], -2),
        (["add-and-get", "2", "[2 2]"], 2),
        (["decr-and-get", "2", "[2 -2]"], -2),
    ] {
        for read in ["read", "get", "final-read"] {
            let finds = |value: i64| linearizable(&[write, [read, "nil", &value.to_string()]]);
            assert_eq!(
                [finds(value), finds(-value)],
                ["holds", "violated"],
                "{write:?}"
            );
        }
    }
    assert_eq!(linearizable(&[["add-and-get", "2", "[2 3]"]]), "violated");
}

#[test]
fn a_final_read_is_final() {
    let ends = |f, value| {
        verdict(
            &edn(&[["add", "1", "1"], [f, "nil", value]]),
            Check::Converged,
        )
    };
    assert_eq!(ends("final-read", "1"), "holds");
    assert_eq!(ends("final-read", "2"), "violated");
    assert_eq!(ends("read", "2"), "nothing");
    let later = edn(&[["add", "5", "5"]]).replace(":ok", ":info");
    let text = edn(&[["add", "1", "1"], ["final-read", "nil", "6"]]) + &later;
    assert_eq!(verdict(&text, Check::Converged), "violated");
}

#[test]
fn a_read_of_nil_finds_no_counter() {
    let (add, nil) = (["add", "1", "1"], ["read", "nil", "nil"]);
    assert_eq!(linearizable(&[nil, add]), "holds");
    assert_eq!(linearizable(&[add, nil]), "violated");
}

#[test]
fn each_key_is_a_counter_of_its_own() {
    let keys = [
        "1",
        "\"1\"",
        ":a",
        "\"a\"",
        "\":a\"",
        "[1 :a]",
        "[\"1 :a\"]",
        "\"é\"",
        "\"è\"",
    ];
    for written in keys {
        for read in keys {
            let (add, asked) = (format!("[{written} 5]"), format!("[{read} nil]"));
            let told = format!("[{} 5]", read.replace('é', "\\u00e9"));
            let verdict = linearizable(&[["add", &add, &add], ["read", &asked, &told]]);
            assert_eq!(verdict == "holds", written == read, "{written} {read}");
        }
    }
    assert_eq!(
        linearizable(&[["add-and-get", "[7 2]", "[7 [2 2]]"]]),
        "holds"
    );
    for (key, verdict) in [("nil :key :a", "holds"), ("nil :key :b", "violated")] {
        assert_eq!(
            linearizable(&[["incr", "nil :key :a", "1"], ["read", key, "1"]]),
            verdict
        );
    }
    let json = r#"[{"type":"invoke","f":"decr","value":[7,2],"process":0},
        {"type":"ok","f":"decr","value":[7,2],"process":0}]"#;
    assert_eq!(parse(json), parse(&edn(&[["decr", "[7 2]", "[7 2]"]])));
}

#[test]
fn what_could_be_misread_is_refused() {
    let add = ["add", "1", "1"];
    let twice = edn(&[add]).replace(":ok", ":invoke");
    for (text, line, cause) in [
        (edn(&[["decr", "-1", "-1"]]), 1, "either direction"),
        (edn(&[["add", "010", "010"]]), 1, "64-bit"),
        (edn(&[["read", "nil", "##Inf"]]), 2, "64-bit"),
        (edn(&[["read", "nil", "1/2"]]), 2, "64-bit"),
        (edn(&[["read", "nil", "1.0E3"]]), 2, "64-bit"),
        (edn(&[["read", "nil", "#{1}"]]), 2, "not an integer"),
        (edn(&[["read", "[1 nil]", "[2 0]"]]), 2, "invoked key, 1"),
        (edn(&[["read", "[1 nil]", "0"]]), 2, "invoked key, 1"),
        (edn(&[["add", "[1 1]", "[2 1]"]]), 2, "invoked key, 1"),
        (edn(&[["add", r#"["\ud800" 1]"#, "nil"]]), 1, "the key is"),
        (edn(&[["add", "[1.5 1]", "nil"]]), 1, "the key is"),
        (edn(&[add, ["add", "[1 1]", "[1 1]"]]), 3, "some do not"),
        (edn(&[["add-and-get", "1", "1"]]), 2, "[amount new-value]"),
        (edn(&[["add", "1 :value 2", "1"]]), 1, "duplicate field"),
        (r#"{"f":"add","f":"read"}"#.into(), 1, "duplicate field"),
        (edn(&[["add", "1 2", "1"]]), 1, "has no value"),
        (
            edn(&[add]).replace(":process 0", ":process {}"),
            1,
            "the process is",
        ),
        (edn(&[["add", "1", "5"]]), 2, "completes with 5"),
        (edn(&[["add-and-get", "1", "[5 1]"]]), 2, "completes with 5"),
        (
            edn(&[["add", "[1 1]", "[2 1]"]]).replace(":ok", ":fail"),
            2,
            "invoked key, 1",
        ),
        (
            edn(&[["read", "nil :key 1", "0 :key 2"]]),
            2,
            "the invoked one",
        ),
        (twice, 2, "before its last one"),
        ("0\t:invoke\t:add\t1\n".into(), 1, "history.edn"),
    ] {
        let complaint = complaint(&text);
        let is_placed = complaint.starts_with(&format!("line {line}, "));
        assert!(is_placed && complaint.contains(cause), "{text}{complaint}");
    }
}

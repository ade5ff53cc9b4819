//! `counter apply`.

use serde_json::{Value, json};

use crate::shell::Shell;

/// Each operation is on the counter `n 1`, unless it says otherwise.
fn batch(operations: Value) -> String {
    let mut all = json!({"operations": operations});
    for operation in all["operations"].as_array_mut().unwrap() {
        let fields = operation.as_object_mut().unwrap();
        fields.entry("name").or_insert(json!("n"));
        fields.entry("id").or_insert(json!(1));
    }
    all.to_string()
}

#[test]
fn two_caps_are_spent_together_or_not_at_all() {
    let shell = Shell::new();
    let spend = batch(json!([
        {"action": "add", "id": "ann", "period": "2026-12", "delta": 5, "cap": 100},
        {"action": "add", "id": "team", "delta": 5, "cap": 12},
    ]));
    let after = |value| format!("n\t2026-12\tann\t{value}\nn\t-\tteam\t{value}\n");
    shell.save(
        "once.json",
        spend.replacen('{', "\u{feff}{\"token\": \"t\",", 1),
    );
    assert_eq!(shell.ok("apply once.json"), after(5));
    assert_eq!(shell.run("apply once.json --json").json(0)["replay"], true);
    assert_eq!(shell.pipe("apply -", &spend).ok(), after(10));
    let refused = shell.pipe("apply", &spend);
    assert_eq!(refused.fails(3, "operations[1], on n \"team\""), after(10));
    assert_eq!(
        shell.pipe("apply --json", &spend).json(3),
        json!({"refused": "cap", "operation": 1, "replay": false, "late": false, "counters": [
            {"name": "n", "period": "2026-12", "id": "ann", "value": 10, "held": 0},
            {"name": "n", "period": null, "id": "team", "value": 10, "held": 0},
        ]})
    );
}

#[test]
fn the_examples_of_the_help_and_the_manual_apply() {
    let shell = Shell::new();
    let manual = include_str!("../../../docs/command.md");
    for text in [&shell.ok("help apply"), manual] {
        let example = &text[text.find("{\"token\"").unwrap()..text.find("]}").unwrap() + 2];
        let values = "quota\t2026-12\tann\t5\nquota\t-\tteam:3\t5\n";
        assert_eq!(shell.pipe("apply", example).ok(), values);
    }
}

#[test]
fn every_action_does_what_it_says() {
    let shell = Shell::new();
    let reserve = |id, charges| json!({"action": "reserve", "as": id, "amount": 4, "cap": 99, "ttl": "1h", "charge_on_expiry": charges});
    for (operation, code, units) in [
        (json!({"action": "set", "value": 5}), 0, "5 0 0"),
        (
            json!({"action": "add", "delta": -6, "floor": 0}),
            3,
            "5 0 0",
        ),
        (json!({"action": "require", "min": 5, "max": 5}), 0, "5 0 0"),
        (json!({"action": "require", "max": 4}), 3, "5 0 0"),
        (json!({"action": "join", "member": 9, "cap": 5}), 3, "5 0 0"),
        (json!({"action": "join", "member": 9}), 0, "6 0 0"),
        (json!({"action": "leave", "member": "9"}), 0, "5 0 0"),
        (json!({"action": "raise", "at_least": 10}), 0, "10 0 0"),
        (reserve("a", false), 0, "10 4 0"),
        (
            json!({"action": "extend", "as": "a", "ttl": "2h"}),
            0,
            "10 4 0",
        ),
        (
            json!({"action": "commit", "as": "a", "amount": 1}),
            0,
            "11 0 0",
        ),
        (
            json!({"action": "extend", "as": "a", "ttl": "2h"}),
            3,
            "11 0 0",
        ),
        (reserve("b", true), 0, "11 4 0"),
        (json!({"action": "cancel", "as": "b"}), 0, "11 0 0"),
        (reserve("c", true), 0, "11 4 0"),
        (json!({"action": "abandon", "as": "c"}), 0, "15 0 4"),
        (json!({"action": "remove"}), 0, "0 0 0"),
    ] {
        let ran = shell.pipe("apply", batch(json!([operation])));
        assert_eq!(ran.code, code, "{operation}: {ran:?}");
        let found = shell.ok("get n 1 --held").replace('\t', " ");
        assert_eq!(found.trim_end(), units, "{operation}");
    }
}

#[test]
fn a_batch_that_could_be_misread_is_refused_before_a_store_is_made() {
    let shell = Shell::new();
    let add = |more: &str| {
        format!(
            r#"{{"operations": [{{"action": "add", "name": "n", "id": "1", "delta": 1{more}}}]}}"#
        )
    };
    let one = |operation| batch(json!([operation]));
    for (input, cause) in [
        (String::new(), "EOF"),
        ("[]".to_owned(), "must be an object"),
        (add(r#", "caps": 5"#), "unknown field `caps`"),
        (add(r#", "cap": null"#), "null"),
        (add(r#", "period": null"#), "null"),
        (add(r#", "cap": 5, "cap": 6"#), "duplicate field `cap`"),
        (add(r#", "cap": 1.5"#), "1.5"),
        (add(r#", "cap": 9223372036854775808"#), "i64"),
        (add(r#", "period": "2026-12-5""#), "write 2026-12-05"),
        (add(r#", "period": """#), "empty"),
        (
            add("").replacen('{', r#"{"tokn": "t","#, 1),
            "unknown field `tokn`",
        ),
        (add("") + &add(""), "trailing"),
        (add("") + &" ".repeat(4 << 20), "the limit is 4 MiB"),
        (
            one(json!({"action": "remove", "value": 1})),
            "unknown field `value`",
        ),
        (one(json!({"action": "sub"})), "unknown variant `sub`"),
        (one(json!({"action": "add"})), "missing field `delta`"),
        (one(json!({"action": "require"})), "a min or a max"),
        (one(json!({"action": "remove", "id": 1.5})), "whole number"),
        (
            one(json!({"action": "join", "member": ""})),
            "operations[0]: ",
        ),
        (batch(json!([])), "no operations"),
        (
            batch(json!(vec![json!({"action": "remove"}); 1_001])),
            "the limit is 1000",
        ),
    ] {
        shell.pipe("apply", &input).fails(1, cause);
    }
    shell.run("apply nowhere.json").fails(1, "cannot open");
    assert!(!shell.path("counters.db").exists());
}

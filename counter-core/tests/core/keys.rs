use std::fmt;

use counter_core::{Key, Period, Selection};

use crate::complaint;

/// Parts that are prefixes of each other, or sort beside the separator.
fn all_parts() -> Vec<(&'static str, &'static str, &'static str)> {
    let texts = ["\u{1}", " ", "A", "a", "a\u{1}", "a ", "ab", "é", "😀"];
    let mut parts = Vec::new();
    for name in texts {
        for period in [""].into_iter().chain(texts) {
            parts.extend(texts.map(|id| (name, period, id)));
        }
    }
    parts
}

#[test]
fn an_id_is_what_it_displays_as() {
    let key = Key::new("views", 42).unwrap();
    assert_eq!(key, Key::new("views", "42").unwrap());
    assert_eq!(key, Key::from_parts("views", "", "42").unwrap());
    assert_ne!(key, Key::new("views", "042").unwrap());
    assert_eq!((key.name(), key.period(), key.id()), ("views", None, "42"));
}

#[test]
fn an_id_that_cannot_be_displayed_is_an_error() {
    let id = fmt::from_fn(|_| Err(fmt::Error));
    assert_eq!(complaint(Key::new("n", id)), "the id cannot be displayed");
}

#[test]
fn a_period_replaces_the_one_before() {
    let [first, second] = ["first", "second"].map(|label| Period::new(label).unwrap());
    let key = Key::new("views", 42).unwrap();
    let moved = key.in_period(&first).in_period(&second);
    assert_eq!(moved.parts(), ("views", "second", "42"));
    assert_eq!(moved.encoded(), "views\0second\x0042");
}

#[test]
fn keys_sort_as_their_parts_and_survive_encoding() {
    let parts = all_parts();
    assert!(parts.is_sorted());
    let keys = parts.iter().map(|it| Key::from_parts(it.0, it.1, it.2));
    let keys: Vec<Key> = keys.map(Result::unwrap).collect();
    assert!(keys.is_sorted_by(|a, b| a < b && a.encoded() < b.encoded()));
    for (key, parts) in keys.iter().zip(parts) {
        assert_eq!(key.parts(), parts);
        assert_eq!(&Key::decode(key.encoded()).unwrap(), key);
    }
}

#[test]
fn text_that_is_no_key_does_not_decode() {
    for (text, message) in [
        ("", "the name is empty"),
        ("\0\0id", "the name is empty"),
        ("name", "the id is empty"),
        ("name\0id", "the id is empty"),
        ("name\0\0", "the id is empty"),
        ("name\0\0i\0d", "the id contains a NUL byte"),
    ] {
        assert_eq!(complaint(Key::decode(text)), message, "{text:?}");
    }
}

#[test]
fn a_key_cannot_forge_a_line_of_a_log() {
    let key = Key::from_parts("a\nb", "\u{1b}[2J", "\"\r").unwrap();
    assert_eq!(key.to_string(), r#"a\nb "\"\r" in \u{1b}[2J"#);
}

#[test]
fn a_selection_matches_whole_names_and_periods_and_starts_of_ids() {
    let period = Period::new("a").unwrap();
    let selection = Selection::new("a").in_period(&period).with_prefix("a");
    let mut selected = all_parts();
    selected.retain(|it| selection.contains(&Key::from_parts(it.0, it.1, it.2).unwrap()));
    assert_eq!(
        selected,
        ["a", "a\u{1}", "a ", "ab"].map(|id| ("a", "a", id))
    );
}

#[test]
fn keys_and_periods_pass_through_serde_and_are_checked_on_the_way_back() {
    let period = Period::new("2026-12").unwrap();
    for key in [crate::key("é \"x\""), crate::key(1).in_period(&period)] {
        let text = serde_json::to_string(&key).unwrap();
        assert_eq!(serde_json::from_str::<Key>(&text).unwrap(), key);
        assert!(serde_json::from_str::<Key>(&text.replace("\"n\"", "\"\"")).is_err());
    }
    assert_eq!(serde_json::to_string(&period).unwrap(), "\"2026-12\"");
    assert_eq!(
        serde_json::from_str::<Period>("\"2026-12\"").unwrap(),
        period
    );
    assert!(serde_json::from_str::<Period>("\"\"").is_err());
}

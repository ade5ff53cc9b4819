use std::time::Duration;

use counter_core::protocol::duration::parse;

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, milliseconds) in [
        ("250ms", 250),
        ("1.5s", 1_500),
        ("1h 30m", 5_400_000),
        ("PT5S", 5_000),
        ("1d", 86_400_000),
        ("7 days", 604_800_000),
    ] {
        assert_eq!(
            parse(text),
            Ok(Duration::from_millis(milliseconds)),
            "{text}"
        );
    }
    for text in [
        "",
        "5",
        "-1s",
        "1 month",
        "1y",
        "soon",
        "99999999999999999999d",
    ] {
        assert!(parse(text).unwrap_err().contains("such as"), "{text}");
    }
}

//! Web servers' logs and JSON lines.

use super::gzip;
use crate::shell::Shell;

const WEB: &str = r#"10.0.0.1 - - [31/Dec/2026:23:30:00 +0000] "GET /a?x=1 HTTP/1.1" 200 100 "-" "say \"hi\" \\"
::1 - ann [b] [01/Jan/2027:00:30:00 +0100] "GET /a HTTP/2.0" 304 - "http://x/" "curl" "1.2.3.4"
10.0.0.1 - - [01/Jan/2027:12:00:00 -0500] "POST /b c HTTP/1.0" 500 7 "" "curl"
"#;

fn count_web(options: &str) -> Shell {
    let shell = Shell::new();
    let line = format!("count n --format combined {options}");
    assert_eq!(shell.pipe(&line, WEB).ok(), "3\n");
    shell
}

#[test]
fn each_field_of_a_web_log_can_be_the_id() {
    for (field, listing) in [
        ("path", "/a\t2\n/b c\t1\n"),
        ("url", "/a\t1\n/a?x=1\t1\n/b c\t1\n"),
        ("ip,user", "10.0.0.1 -\t2\n::1 ann [b]\t1\n"),
        ("method,status", "GET 200\t1\nGET 304\t1\nPOST 500\t1\n"),
        ("agent", "curl\t2\nsay \\\"hi\\\" \\\\\t1\n"),
    ] {
        assert_eq!(count_web(&format!("--id {field}")).ok("list n"), listing);
    }
    let shell = Shell::new();
    let common = b"h - \xe9 [31/Dec/2026:23:30:00 +0000] \"GET /a HTTP/1.1\" 200 5\r\n";
    shell
        .pipe("count n --format combined", common)
        .fails(1, "not in the combined");
    shell
        .pipe("count n --format common --id user", common)
        .fails(1, "not UTF-8");
    shell
        .pipe("count n --format common --id agent", common)
        .fails(1, "no field \"agent\"");
    assert_eq!(shell.pipe("count n --format common", common).ok(), "1\n");
}

#[test]
fn a_line_counts_in_the_periods_of_its_own_time() {
    for options in ["", " --write-behind --max-pending-bytes 100000000"] {
        let shell = count_web(&format!(
            "--fixed-id site --amount bytes --per day,month,all{options}"
        ));
        assert_eq!(
            shell.ok("export"),
            "name,period,id,value\nn,,site,107\nn,2026-12,site,100\nn,2026-12-31,site,100\n\
             n,2027-01,site,7\nn,2027-01-01,site,7\n"
        );
    }
    let shell = count_web("--fixed-id site --per day --zone Europe/Paris");
    assert_eq!(
        shell.ok("export"),
        "name,period,id,value\nn,2027-01-01,site,3\n"
    );
    shell
        .run("count n --max-pending-bytes 9")
        .fails(2, "needs --write-behind");
}

#[test]
fn a_line_without_a_time_counts_by_the_clock() {
    let shell = Shell::new();
    assert_eq!(shell.pipe("count n --per day", "a\n \t \na\n").ok(), "2\n");
    assert_eq!(shell.ok("get n a --last 2d"), "2\n");
    assert_eq!(shell.ok("get n a"), "0\n");
}

#[test]
fn a_member_counts_once_in_each_counter() {
    let options = "--fixed-id site --member ip --per day,all";
    let shell = count_web(options);
    shell
        .pipe(&format!("count n --format combined {options}"), gzip(WEB))
        .ok();
    assert_eq!(
        shell.ok("export --values-only"),
        "name,period,id,value\nn,,site,2\nn,2026-12-31,site,2\nn,2027-01-01,site,1\n"
    );
}

#[test]
fn json_lines_give_their_fields_exactly_or_are_bad() {
    let good = [
        r#"{"t":"2026-12-25T23:30:00-01:00","user":{"id":9223372036854775809},"n":1}"#,
        r#"{"t":1798243200.5,"user.id":"9223372036854775809","n":"20"}"#,
        r#"{"t":1798243200000,"user":{"id":"9223372036854775809"},"n":-300}"#,
    ];
    let line = "count n --format json --id user.id --time t --amount n --per day";
    let bad = [
        (
            r#"{"t":1798243200,"user.id":1e30,"n":1}"#,
            "neither text nor",
        ),
        (
            r#"{"t":1798243200,"user.id":1,"n":1.5}"#,
            "\"n\" is neither",
        ),
        (
            r#"{"t":"2026-12-26 10:00:00","user.id":1,"n":1}"#,
            "the time",
        ),
        (r#"{"t":20261226,"user.id":1,"n":1}"#, "the time"),
        (r#"{"t":1798243200,"n":1}"#, "no field \"user.id\""),
        ("[1]", "not a JSON object"),
        ("{\"t\":", "not JSON"),
    ];
    let shell = Shell::new();
    for (text, cause) in bad {
        shell.pipe(line, text).fails(1, cause);
    }
    let all = [&good[..1], &bad.map(|it| it.0), &good[1..]]
        .concat()
        .join("\n");
    let ran = shell.pipe(&format!("{line} --skip-bad --json"), all);
    assert!(ran.stderr.contains("first bad line is line 2"), "{ran:?}");
    assert_eq!(
        ran.json(0),
        serde_json::json!({"counted": 3, "lines": 10, "bad": 7})
    );
    assert_eq!(
        shell.ok("export"),
        "name,period,id,value\nn,2026-12-26,9223372036854775809,-279\n"
    );
}

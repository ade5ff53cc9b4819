//! Other tools' files.

use crate::shell::{Shell, finish};

const PAGES: &str = "date,hostname,page,visits,visitors,pageviews
2026-12-24,a.example,/,3,2,10
2026-12-24,a.example,/about,1,1,2
2026-12-24,b.example,/,1,1,5
2026-12-25,a.example,/,4,4,7
";
const COLUMNS: &str = "import - --name views --id-column page --value-column Pageviews";
const BY_DAY: &str = "name,period,id,value
views,2026-12-24,/,15
views,2026-12-24,/about,2
views,2026-12-25,/,7
";

fn by_day(options: &str) -> String {
    format!("{COLUMNS} --period-column date {options}")
}

#[test]
fn rows_of_one_page_and_day_are_summed_if_asked() {
    let shell = Shell::new();
    shell.pipe("import -", PAGES).fails(1, "no header");
    shell
        .pipe(COLUMNS, PAGES)
        .fails(1, "\"date\", which is not imported, holds a date");
    shell
        .pipe(&by_day("--overwrite"), PAGES)
        .fails(1, "also on line 2; --sum");
    let unused = "not used: \"hostname\", \"visits\", \"visitors\"\n";
    for file in [PAGES, &PAGES.replace("2026-12-", "202612")] {
        assert_eq!(shell.pipe(&by_day("--sum"), file).fails(0, unused), "3\n");
        assert_eq!(shell.ok("export"), BY_DAY);
    }
    shell
        .pipe(&format!("{COLUMNS} --all-time --sum"), PAGES)
        .fails(0, "\"date\"");
    assert_eq!(shell.ok("list views"), "/\t22\n/about\t2\n");
    let site =
        "import - --name visits --fixed-id site --period 2026-12 --value-column visits --sum";
    shell.pipe(site, PAGES).fails(0, "");
    assert_eq!(shell.ok("get visits site --period 2026-12"), "9\n");
    let huge = "name,id,value\nn,a,9223372036854775807\nn,a,1\n";
    shell.pipe("import - --sum", huge).fails(1, "overflow");
}

#[test]
fn a_dry_run_shows_the_counters_and_changes_nothing() {
    let shell = Shell::new();
    let preview =
        "views\t2026-12-24\t/\t15\nviews\t2026-12-24\t/about\t2\nviews\t2026-12-25\t/\t7\n";
    let ran = shell.pipe(&by_day("--sum --dry-run --db memory://"), PAGES);
    assert_eq!(ran.fails(0, "3 values would be"), preview);
    shell.ok("set views / 1 --period 2026-12-25");
    let before = shell.ok("export");
    shell
        .pipe(&by_day("--sum --dry-run"), PAGES)
        .fails(3, "is 1, and the file has 7");
    for mode in ["--add", "--overwrite"] {
        let ran = shell.pipe(&by_day(&format!("--sum --dry-run {mode}")), PAGES);
        assert_eq!(ran.fails(0, "nothing has changed"), preview);
    }
    assert_eq!(shell.ok("export"), before);
}

#[test]
fn the_same_rows_are_added_once_even_after_a_failure() {
    let shell = Shell::new();
    let rows = String::from_iter((0..2_500).map(|id| format!("n,{id},2\n")));
    shell.save("in.csv", format!("name,id,value\n{rows}"));
    shell.ok("set n 1500 9223372036854775807");
    shell.run("import in.csv --add").fails(1, "safe to repeat");
    shell.ok("set n 1500 10");
    assert_eq!(
        shell.run("import in.csv --add").fails(0, "998 of these"),
        "1502\n"
    );
    let again = shell.run("import in.csv --add");
    let remedy = again
        .stderr
        .split('`')
        .nth(1)
        .unwrap()
        .replace("counter ", "");
    assert_eq!(again.stdout, "0\n");
    assert_eq!(shell.total("n"), 5_010);
    shell.ok(&remedy);
    assert_eq!(shell.ok("import in.csv --add"), "2500\n");
    assert_eq!(shell.total("n"), 10_010);
}

#[test]
fn a_row_of_totals_is_skipped_if_asked_and_never_passes_in_silence() {
    for (row, option, code) in [
        ("Total,,,9,8,24", "--skip-totals", 1),
        (",,,9,8,24", "--skip-totals", 1),
        (",,Grand total:,9,8,24", "--skip-totals=TOTAL", 0),
    ] {
        let (shell, file) = (Shell::new(), format!("{PAGES}{row}\n"));
        let preview = by_day("--sum --dry-run --db memory://");
        shell
            .pipe(&preview, &file)
            .fails(code, "--skip-totals leaves out");
        let ran = shell.pipe(&by_day(&format!("--sum {option}")), &file);
        ran.fails(0, "skipped 1 rows of totals: line 6");
        assert_eq!(shell.ok("export"), BY_DAY);
    }
}

#[test]
fn an_export_for_a_spreadsheet_shields_its_text_and_imports_again() {
    let (shell, long) = (Shell::new(), "7\"&\"".repeat(100));
    for id in [
        "007",
        "1234567890123456789",
        "=1+1",
        "=\"x\"",
        "a\nb",
        "é,\"",
        &long,
    ] {
        finish(shell.start(&["add", "n", id, "--period", "2026-12"])).ok();
    }
    shell.ok("set n big 9007199254740993");
    let export = shell.ok("export --spreadsheet");
    let mut table = csv::Reader::from_reader(export.as_bytes());
    let rows = Vec::from_iter(table.records().map(Result::unwrap));
    for expected in [
        ["=\"n\"", "=\"2026-12\"", "=\"007\"", "1"],
        ["=\"n\"", "=\"2026-12\"", "=\"1234567890123456789\"", "1"],
        ["=\"n\"", "=\"2026-12\"", "=\"'=1+1\"", "1"],
        ["=\"n\"", "", "=\"big\"", "=\"9007199254740993\""],
    ] {
        assert!(
            rows.iter().any(|row| row.iter().eq(expected)),
            "{expected:?} in {export}"
        );
    }
    let other = Shell::new();
    assert_eq!(other.pipe("import -", &export).ok(), "8\n");
    assert_eq!(other.ok("export"), shell.ok("export"));
}

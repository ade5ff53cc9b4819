//! `export` and `import`.

use counter_check::servers::Kind;

use crate::shell::{Shell, finish};

const CLEAN: &str = "name,period,id,value\nviews,,café,-7\nviews,2026-12-25,007,3\n";

fn round_trips_to(other: &Shell) {
    let shell = Shell::new();
    let ids = [
        "=1+1",
        "'=1+1",
        "-5",
        "@x",
        "a,\"b\"\r\nc",
        " a ",
        "A",
        "😀",
        "NULL",
    ];
    for (id, period) in ids.iter().zip(["12/25/2026", "NULL", "=x"].iter().cycle()) {
        finish(shell.start(&["add", "--period", period, "--", "+n", id, "-3"])).ok();
    }
    shell
        .pipe(
            "count many",
            String::from_iter((0..2_500).map(|id| format!("{id}\n"))),
        )
        .ok();
    let export = shell.ok("export");
    assert!(export.contains("\n'+n,'12/25/2026,'=1+1,-3\n"), "{export}");
    for _ in 0..2 {
        assert_eq!(other.pipe("import -", &export).ok(), "2509\n");
        assert_eq!(other.ok("export"), export);
    }
    assert_eq!(other.ok("get +n '=1+1 --period NULL"), "-3\n");
    assert_eq!(other.ok("export +n --period NULL").lines().count(), 5);
}

#[test]
fn an_export_round_trips_to_sqlite() {
    round_trips_to(&Shell::new());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_export_round_trips_to_postgres() {
    round_trips_to(&Shell::on(Kind::Postgres));
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn an_export_round_trips_to_mysql() {
    round_trips_to(&Shell::on(Kind::Mysql));
}

#[test]
fn an_export_warns_of_members() {
    let shell = Shell::new();
    shell.ok("join draw 7 ann");
    assert_eq!(
        shell.run("export").fails(0, "members"),
        "name,period,id,value\ndraw,,7,1\n"
    );
    assert_eq!(shell.ok("export views"), "name,period,id,value\n");
}

#[test]
fn files_as_they_are_really_saved_import_the_same() {
    let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t").replace('\n', "\r\n"));
    let files = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Counts by name, December\n\n{}\n,,,\n", CLEAN.replace("7\n", "7\n,,,\n")),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', "\r"),
        "\"Value\"\t\"ID\"\tnote\tName \tPERIOD\n-7.00\tcafé\tx\tviews\t\\N\n3\t007\t\tviews\t2026-12-25".into(),
    ];
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    for file in files.map(String::into_bytes).into_iter().chain([utf16]) {
        let shell = Shell::new();
        shell.save("in.csv", &file);
        assert_eq!(shell.ok("import in.csv"), "2\n");
        assert_eq!(shell.ok("export"), CLEAN, "{}", file.escape_ascii());
    }
    let shell = Shell::new();
    shell.pipe("import -", "id,name,value\n1,views,2\n").ok();
    assert_eq!(shell.ok("get views 1"), "2\n");
}

#[test]
fn a_bad_row_is_named_by_its_line_before_anything_is_written() {
    let unclosed = format!("views,,\"x,1\n{}", "views,,y,1\n".repeat(200_000));
    for (row, cause) in [
        (&b"views,,x,1.5"[..], "line 5: the value \"1.5\""),
        (b"views,,x,1,000", "line 5: it has 5 cells"),
        (b"views,,x", "line 5: it has 3 cells"),
        (b"views,,,1", "line 5: invalid: the id is empty"),
        (b"views,,caf\xe9,1", "line 5: it is not UTF-8"),
        (b"views,12/25/2026,x,1", "line 5: the period \"12/25/2026\""),
        (
            "views,,café,1".as_bytes(),
            "line 5: views \"café\" is also on line 2",
        ),
        (unclosed.as_bytes(), "line 5: it is over"),
    ] {
        for end in ["\n", "\r\n"] {
            let shell = Shell::new();
            let start = format!("{CLEAN}\n").replace('\n', end);
            shell
                .pipe("import -", [start.as_bytes(), row].concat())
                .fails(1, cause);
            assert_eq!(shell.ok("list views"), "");
        }
    }
    let shell = Shell::new();
    shell.pipe("import -", "").fails(1, "no header");
    shell
        .pipe("import -", "name,id,count\n")
        .fails(1, "no column value");
    shell
        .pipe("import -", "name,id,value,ID\n")
        .fails(1, "id twice");
}

/// The fixture never changes: a new format gets a new one.
#[test]
fn an_export_of_format_1_still_imports() {
    let (shell, old) = (Shell::new(), include_str!("format-1.csv"));
    assert_eq!(shell.pipe("import -", old).ok(), "3\n");
    assert_eq!(shell.ok("get views =1+1"), "-3\n");
    assert_eq!(shell.ok("export"), old);
}

//! `export` and `import`.

use counter_check::servers::{Kind, Server};
use counter_store::{Batch, Config, Key};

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
        "a,1\nviews,,b",
    ];
    for (id, period) in ids.iter().zip(["'12/25/2026", "NULL", "=x"].iter().cycle()) {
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
        assert_eq!(other.pipe("import -", &export).ok(), "2510\n");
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
fn an_export_drops_members_only_when_told_to() {
    let shell = Shell::new();
    shell.ok("join draw 7 ann");
    assert_eq!(shell.run("export").fails(1, "--values-only"), "");
    assert_eq!(
        shell.ok("export --values-only"),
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
        assert_eq!(shell.run("import in.csv").fails(0, ""), "2\n");
        assert_eq!(shell.ok("export"), CLEAN, "{}", file.escape_ascii());
    }
    let shell = Shell::new();
    shell
        .pipe("import -", "id,name,value,Notes\n1,views,2,x\n")
        .fails(0, "not used: \"Notes\"");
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

#[test]
fn an_import_replaces_another_value_only_when_told_to() {
    let shell = Shell::new();
    let file = "name,id,value\nn,live,123456\nn,new,1\nn,same,2\nn,spent,3\n";
    for line in ["set n live 123506", "set n same 2", "set n spent 0"] {
        shell.ok(line);
    }
    let before = shell.ok("list n");
    let refused = shell.pipe("import - --json", file);
    assert!(
        refused
            .stderr
            .contains("is 123506, and the file has 123456"),
        "{refused:?}"
    );
    assert_eq!(refused.json(3)["conflicts"], 2);
    assert_eq!(shell.ok("list n"), before);
    assert_eq!(shell.pipe("import - --overwrite", file).ok(), "4\n");
    assert_eq!(
        shell.ok("list n"),
        "live\t123456\nnew\t1\nsame\t2\nspent\t3\n"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_import_on_postgres_keeps_an_add_that_overtakes_it() {
    let server = Server::start(Kind::Postgres).unwrap();
    let shell = Shell::new().with("COUNTER_DB", server.url());
    let (_counters, sql) = Config::new(server.url()).open_with_sql().await.unwrap();
    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    let mut transaction = pool.begin().await.unwrap();
    let add = Batch::new().add(&Key::new("n", "a").unwrap(), 7);
    assert!(
        sql.apply_in(&mut transaction, add)
            .await
            .unwrap()
            .outcome()
            .is_applied()
    );

    // The import reads no counter, and its write then waits for the transaction.
    shell.save("in.csv", "name,id,value\nn,a,100\n");
    let mut import = shell.start(&["import", "in.csv", "--deadline", "2m"]);
    let waiting = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)";
    while !sqlx::query_scalar::<_, bool>(waiting)
        .fetch_one(&pool)
        .await
        .unwrap()
    {
        assert!(import.try_wait().unwrap().is_none());
    }
    transaction.commit().await.unwrap();
    finish(import).fails(3, "changed during the import");
    assert_eq!(shell.ok("get n a"), "7\n");
}

#[test]
fn a_file_that_could_be_misread_is_refused() {
    for (file, cause) in [
        (
            "name,value,id\nn,1,\"a\nn,2,b\nn,3,c\n",
            "line 2: a quote is never closed",
        ),
        (
            "name,id,value\nn,\"a,1\nn,b,2\nn,\"c,3\n",
            "line 2: text follows a closing quote",
        ),
        (
            "name,id,value\nn,\"a,1\nn,b,2\nn,5\",3\n",
            "line 2: a quoted cell holds",
        ),
        (
            "name\tid\tvalue\nn\t\"a\t1\nn\tb\t2\nn\tc\"\t3\n",
            "line 2: a quoted cell holds",
        ),
        (
            "name\tid\tvalue\nn\t\"a\" b\t1\n",
            "line 2: text follows a closing quote",
        ),
        (
            "name\tid\tvalue\nn\t\"a b\"\t1\n",
            "line 2: the quotes around \"a b\"",
        ),
        (
            "name, id, value\nn, \"a\", 1\n",
            "line 2: a space stands before a quote",
        ),
        (
            "name,date,id,value\nn,2026-12-25,a,1\n",
            "unknown column \"date\"",
        ),
        ("name,,id,value\nn,2026-12-25,a,1\n", "holds a date"),
    ] {
        let shell = Shell::new();
        shell.pipe("import -", file).fails(1, cause);
        assert_eq!(shell.ok("export"), "name,period,id,value\n");
    }
}

#[test]
fn rows_after_any_number_of_empty_lines_are_imported() {
    let shell = Shell::new();
    let file = format!("name,id,value\nn,a,1\n{}n,b,2\n", "\n".repeat(3 << 20));
    assert_eq!(shell.pipe("import -", file).ok(), "2\n");
    assert_eq!(shell.ok("list n"), "a\t1\nb\t2\n");
}

/// The fixture never changes: a new format gets a new one.
#[test]
fn an_export_of_format_1_still_imports() {
    let (shell, old) = (Shell::new(), include_str!("format-1.csv"));
    assert_eq!(shell.pipe("import -", old).ok(), "3\n");
    assert_eq!(shell.ok("get views =1+1"), "-3\n");
    assert_eq!(shell.ok("export"), old);
}

#[test]
fn rows_above_the_header_are_no_title() {
    let sorted = "clicks,,a,1\nname,period,id,value\nviews,,a,2\n";
    Shell::new()
        .pipe("import -", sorted)
        .fails(1, "above the header");
}

#[test]
fn a_file_that_stops_in_a_value_is_imported_with_a_warning() {
    let cut = "name,period,id,value\nviews,,a,123";
    assert_eq!(
        Shell::new().pipe("import -", cut).fails(0, "cut short"),
        "1\n"
    );
}

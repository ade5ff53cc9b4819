//! `dump` and `restore`.

use counter_check::servers::Kind;

use crate::shell::Shell;

fn filled() -> Shell {
    let shell = Shell::new();
    shell.ok("join draw 7 ann");
    shell.ok("add quota a 123456 --token paid");
    shell.ok("reserve quota a 5 --cap 999999 --as job --ttl 1h");
    shell
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_store_is_piped_from_one_database_to_the_next() {
    let mut source = filled();
    for target in [
        Shell::on(Kind::Postgres),
        Shell::on(Kind::Mysql),
        Shell::new(),
    ] {
        let loaded = target.pipe("restore -", source.ok("dump")).ok();
        assert_eq!(
            loaded,
            "counters\t2\nmembers\t1\ntokens\t1\nreservations\t1\npending_adds\t0\n"
        );
        assert_eq!(target.ok("get quota a --held"), "123456\t5\t0\n");
        target.run("join draw 7 ann").fails(3, "refused");
        assert_eq!(target.ok("add quota a 123456 --token paid"), "123456\n");
        source = target;
    }
}

#[test]
fn a_bad_file_is_refused_before_a_store_is_made() {
    let (source, target) = (filled(), Shell::new());
    let dump = source.ok("dump");
    let cut = &dump[..dump.find("123456").unwrap() + 3];
    for (contents, cause) in [
        (cut, "cut short"),
        ("name,id,value\na,b,1\n", "counter import"),
        (&dump.replace("123456", "123"), "damaged"),
        (&dump.replace("\"version\":2", "\"version\":3"), "upgrade"),
    ] {
        target.save("dump", contents);
        target.run("restore dump").fails(1, cause);
        assert!(!target.path("counters.db").exists());
    }
    target.save(
        "dump",
        format!("\u{feff}{}\r\n", dump.replace('\n', "\r\n")),
    );
    target.ok("restore dump");
    assert_eq!(target.ok("get quota a"), "123456\n");
    target
        .run("restore dump")
        .fails(1, "only into an empty one");
}

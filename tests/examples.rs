//! Runs the examples as their users do. `cargo test` builds them, unless it is given one `--test`.
#![cfg(unix)]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_store::{Counters, Key, SqlConfig, SqlStore};
use rustix::process::{Pid, Signal, kill_process};

type Settings<'a> = &'a [(&'a str, &'a str)];

/// The examples are beside the test's own folder, unless Cargo has a build directory apart.
fn program(name: &str) -> PathBuf {
    let tests = std::env::current_exe().unwrap();
    let beside = tests.ancestors().nth(2).unwrap();
    let target = match std::env::var_os("CARGO_TARGET_DIR") {
        Some(folder) => PathBuf::from(folder),
        None => Path::new(env!("CARGO_MANIFEST_DIR")).join("target"),
    };
    let apart = std::path::absolute(target.join(beside.file_name().unwrap())).unwrap();
    // Where both exist, one is left over from a build with other settings.
    let built = |program: &PathBuf| program.metadata().and_then(|it| it.modified()).ok();
    [beside, &apart]
        .map(|folder| folder.join("examples").join(name))
        .into_iter()
        .filter(|program| program.exists())
        .max_by_key(built)
        .expect("build the examples: cargo test --examples")
}

fn example(name: &str, folder: &Path, settings: Settings) -> Command {
    let mut command = Command::new(program(name));
    command
        .current_dir(folder)
        .env_clear()
        .env("XDG_STATE_HOME", folder)
        .envs(settings.iter().copied());
    command
}

fn output(name: &str, settings: Settings) -> String {
    let folder = tempfile::tempdir().unwrap();
    output_of(&mut example(name, folder.path(), settings))
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

struct Blog(Child, String);

impl Blog {
    fn start(folder: &Path, settings: Settings) -> Self {
        let mut command = example("blog", folder, settings);
        let mut child = command
            .arg("127.0.0.1:0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let address = line.unwrap().unwrap().replace("listening on ", "");
        Self(child, address)
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut reply) = (TcpStream::connect(&self.1).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply.split_once("\r\n\r\n").unwrap().1.to_owned()
    }
}

impl Drop for Blog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn the_blog_counts_a_visitor_once_and_stores_every_hit_on_sigterm() {
    for settings in [&[][..], &[("COUNTER_WRITE_BEHIND", "1")]] {
        let folder = tempfile::tempdir().unwrap();
        let mut blog = Blog::start(folder.path(), settings);
        assert_eq!(
            blog.get("/posts/a?visitor=ann"),
            "1 views, 1 today, 1 hits\n"
        );
        assert_eq!(
            blog.get("/posts/b?visitor=ann"),
            "1 views, 1 today, 1 hits\n"
        );
        assert_eq!(
            blog.get("/posts/b?visitor=bo"),
            "2 views, 2 today, 2 hits\n"
        );
        assert_eq!(blog.get("/top"), "b\t2\na\t1\n");
        assert!(
            blog.get("/posts/a?visitor=")
                .contains("the member is empty")
        );
        assert_eq!(
            blog.get("/posts/a?visitor=ann"),
            "1 views, 1 today, 2 hits\n"
        );

        blog.get("/posts/%3Cb%3E?visitor=bo");
        let page = blog.get("/");
        assert!(page.contains("5 hits from 2 visitors"), "{page}");
        assert!(
            page.contains("<td>b</td><td>2 views</td></tr><tr><td>&lt;b&gt;</td>"),
            "{page}"
        );

        kill_process(Pid::from_child(&blog.0), Signal::TERM).unwrap();
        assert!(blog.0.wait().unwrap().success());
        let url = format!("sqlite://{}/blog.db", folder.path().display());
        let stored = counter_store::connect(&url).await.unwrap();
        assert_eq!(
            stored.get(&Key::new("hits", "a").unwrap()).await.unwrap(),
            2
        );
    }
}

const BACKFILL: &str = "corrected entrants by 40\n";
const RESULTS: &str = "\
200 entrants, 12 winners, 255.00 paid
2 of 2 taken
10 of 10 taken
winners: guest-105 guest-115 guest-125 guest-135 guest-40
winners: guest-45 guest-50 guest-55 guest-65 guest-75
winners: guest-85 guest-95
erased guest-45 from 2 counters
winners: guest-105 guest-115 guest-125 guest-135 guest-40
winners: guest-50 guest-55 guest-65 guest-75 guest-85
winners: guest-95
audit: 0 corrections
";

fn assert_draw(settings: Settings) {
    assert_eq!(output("draw", settings), format!("{BACKFILL}{RESULTS}"));
}

/// Kills one draw again and again while people enter, and then lets it finish.
async fn assert_draw_survives_kills(url: &str, driver: &str) {
    let (folder, prefix) = (tempfile::tempdir().unwrap(), unique_prefix());
    let store = SqlStore::open(SqlConfig::new(url).table_prefix(&prefix)).await;
    let (counters, id) = (Counters::new(store.unwrap()), fastrand::i64(1..));
    let entered = async || {
        counters
            .get(&Key::new("entrants", id).unwrap())
            .await
            .unwrap()
    };
    let settings = [("COUNTER_DB", url), ("COUNTER_TABLE_PREFIX", &prefix)];
    let mut draw = example("draw", folder.path(), &settings);
    draw.args([driver, &id.to_string()]).stdout(Stdio::piped());

    let (mut printed, mut kills) = (String::new(), 0);
    // The last prize goes to the 96th newcomer.
    while entered().await < 100 {
        let (goal, started) = (entered().await + fastrand::i64(5..30), Instant::now());
        let mut child = draw.spawn().unwrap();
        while entered().await < goal && started.elapsed() < Duration::from_secs(60) {
            assert_eq!(child.try_wait().unwrap(), None, "the draw ended by itself");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        child.kill().unwrap();
        printed += str::from_utf8(&child.wait_with_output().unwrap().stdout).unwrap();
        assert!(entered().await >= goal, "nobody enters");
        kills += 1;
    }
    assert!(
        kills > 1,
        "the draw was over before it could be killed twice"
    );
    // Each run reconciles, so a count that a kill had lost or doubled would show as a correction.
    printed += &output_of(&mut draw);
    assert_eq!(
        printed.replacen(BACKFILL, "", 1),
        RESULTS,
        "{driver} on {url}"
    );
}

fn assert_ads(settings: Settings) {
    let output = output("ads", settings);
    let results = Vec::from_iter(output.lines().map(|it| it.split_once(": ").unwrap().1));
    let days = ["shown 1000 times", "shown 1000 times", "shown 500 times"];
    assert_eq!(results, [&days[..], &["2500"]].concat());
}

#[test]
fn the_draw_matches_its_rows() {
    assert_draw(&[]);
}

#[tokio::test]
async fn the_draws_audit_corrects_nothing_after_kills() {
    for driver in ["sqlx", "sea-orm"] {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/draw.db", folder.path().display());
        assert_draw_survives_kills(&url, driver).await;
    }
}

#[test]
fn the_ad_server_delivers_exactly_its_caps() {
    assert_ads(&[]);
    assert_ads(&[("COUNTER_ESCROW", "shown=100")]);
}

// One test, because all draws on a server share their table, and each erases somebody from it.
#[tokio::test]
#[ignore = "needs PostgreSQL, MariaDB and Redis"]
async fn only_the_configuration_changes_the_backend() {
    for database in [Kind::Postgres, Kind::Mysql] {
        let (url, cache, prefix) = (
            shared_url(database),
            shared_url(Kind::Redis),
            unique_prefix(),
        );
        let place = [("COUNTER_DB", &*url), ("COUNTER_TABLE_PREFIX", &prefix)];
        assert_draw(&[&place[..], &[("COUNTER_CACHE", &cache)]].concat());
        assert_ads(&[&place[..], &[("COUNTER_ESCROW", "shown=100")]].concat());
        for driver in ["sqlx", "sea-orm"] {
            assert_draw_survives_kills(&url, driver).await;
        }
    }
}

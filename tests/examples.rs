//! Runs the examples as their users do. `cargo test` builds them, unless it is given one `--test`.
#![cfg(unix)]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Command, Stdio},
};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_store::Key;
use rustix::process::{Pid, Signal, kill_process};

type Settings<'a> = &'a [(&'a str, &'a str)];

fn example(name: &str, folder: &Path, settings: Settings) -> Command {
    let tests = std::env::current_exe().unwrap();
    let program = tests
        .ancestors()
        .nth(2)
        .unwrap()
        .join("examples")
        .join(name);
    assert!(
        program.exists(),
        "build the examples: cargo test --examples"
    );
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .env("XDG_STATE_HOME", folder)
        .envs(settings.iter().copied());
    command
}

fn output(name: &str, settings: Settings) -> String {
    let folder = tempfile::tempdir().unwrap();
    let output = example(name, folder.path(), settings).output().unwrap();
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

fn assert_draw(settings: Settings) {
    assert_eq!(
        output("draw", settings),
        "corrected entrants by 40\n200 entrants, 12 winners, 255.00 paid\n\
         2 of 2 taken\n10 of 10 taken\naudit: 0 corrections\n"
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

#[test]
fn the_ad_server_delivers_exactly_its_caps() {
    assert_ads(&[]);
    assert_ads(&[("COUNTER_ESCROW", "shown=100")]);
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and Redis"]
fn only_the_configuration_changes_the_backend() {
    for database in [Kind::Postgres, Kind::Mysql] {
        let (url, cache, prefix) = (
            shared_url(database),
            shared_url(Kind::Redis),
            unique_prefix(),
        );
        let place = [("COUNTER_DB", &*url), ("COUNTER_TABLE_PREFIX", &prefix)];
        assert_draw(&[&place[..], &[("COUNTER_CACHE", &cache)]].concat());
        assert_ads(&[&place[..], &[("COUNTER_ESCROW", "shown=100")]].concat());
    }
}

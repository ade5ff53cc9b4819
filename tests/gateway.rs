//! Runs the gateway example as three processes on one database, under load, and kills them in turn.
//! `cargo test` builds the example, unless it is given one `--test`.
#![cfg(unix)]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_store::Calendar;

const GATEWAYS: usize = 3;
/// For each customer. Each waits for its answer, so it takes many to pass the rate on a slow disk.
const CLIENTS: usize = 30;
const KILLS: usize = 6;
/// Requests a second, which is also the burst.
const RATE: usize = 10;
const BUDGET: i64 = 1_000;
const PATIENCE: Duration = Duration::from_secs(60);

/// Cargo keeps tests in its build directory, and examples in its target directory, which can differ.
fn program() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let beside_test = test.ancestors().nth(2).unwrap();
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
    let folders = [beside_test, &target.join(beside_test.file_name().unwrap())];
    let programs = folders.map(|it| it.join("examples/gateway"));
    let built = (programs.into_iter()).filter_map(|it| Some((it.metadata().ok()?, it)));
    let newest = built.max_by_key(|(file, _)| file.modified().unwrap());
    newest.expect("build the examples: cargo test --examples").1
}

struct Process {
    child: Child,
    address: String,
    log: Option<JoinHandle<Vec<String>>>,
}

impl Process {
    fn start(url: &str, prefix: &str) -> Self {
        let mut child = Command::new(program())
            .arg("127.0.0.1:0")
            .env_clear()
            .envs([("COUNTER_DB", url), ("COUNTER_TABLE_PREFIX", prefix)])
            .env("GATEWAY_RATE", format!("{RATE}/s"))
            .env("GATEWAY_BUDGET", BUDGET.to_string())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let first = lines.next().expect("the gateway did not start").unwrap();
        Self {
            child,
            address: first.replace("listening on ", ""),
            log: Some(thread::spawn(|| lines.map(Result::unwrap).collect())),
        }
    }

    /// Sends SIGKILL, and returns what it had printed.
    fn kill(mut self) -> Vec<String> {
        let log = self.log.take().unwrap();
        drop(self);
        log.join().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    fn numbers(&self) -> Vec<i64> {
        let words = self.body.split(|it: char| !it.is_ascii_digit());
        words.filter_map(|it| it.parse().ok()).collect()
    }
}

struct Fleet {
    url: String,
    prefix: String,
    processes: Mutex<Vec<Process>>,
}

impl Fleet {
    fn start(url: String) -> Self {
        let prefix = unique_prefix();
        let processes = Vec::from_iter((0..GATEWAYS).map(|_| Process::start(&url, &prefix))).into();
        Self {
            url,
            prefix,
            processes,
        }
    }

    fn spare(&self) -> Process {
        Process::start(&self.url, &self.prefix)
    }

    fn kill_and_replace(&self, gateway: usize, new: Process) -> Vec<String> {
        let old = std::mem::replace(&mut self.processes.lock().unwrap()[gateway], new);
        old.kill()
    }

    fn send(&self, gateway: usize, customer: &str, path: &str) -> Option<TcpStream> {
        let address = self.processes.lock().unwrap()[gateway].address.clone();
        let mut stream = TcpStream::connect(address).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!("GET {path} HTTP/1.0\r\ncustomer: {customer}\r\n\r\n");
        stream.write_all(request.as_bytes()).ok().map(|()| stream)
    }

    /// `None` if the gateway was killed before it answered.
    fn get(&self, gateway: usize, customer: &str, path: &str) -> Option<Reply> {
        let mut text = String::new();
        let mut stream = self.send(gateway, customer, path)?;
        stream.read_to_string(&mut text).ok()?;
        let (head, body) = text.split_once("\r\n\r\n")?;
        Some(Reply {
            status: head.split(' ').nth(1)?.parse().ok()?,
            head: head.to_owned(),
            body: body.to_owned(),
        })
    }

    /// What is spent, and what is reserved.
    fn usage(&self, customer: &str) -> (i64, i64) {
        let numbers = self.get(1, customer, "/usage").unwrap().numbers();
        (numbers[0], numbers[1])
    }

    /// Comes back after each 429, as a client should, and returns the first other status.
    fn spend(&self, customer: &str, units: i64) -> u16 {
        let (path, mut status) = (format!("/complete?estimate={units}&cost={units}"), 429);
        wait_until("the budget is no longer held", || {
            status = self.get(2, customer, &path).unwrap().status;
            status != 429
        });
        status
    }

    fn load(&self, client: usize, customer: &Customer, stop: &AtomicBool) -> Vec<Reply> {
        let (mut random, mut replies) = (fastrand::Rng::with_seed(client as u64), Vec::new());
        let (started, most) = (Instant::now(), customer.estimate);
        while !stop.load(Relaxed) && started.elapsed() < PATIENCE {
            let (cost, millis) = (random.i64(most / 2..=most), random.u64(..60));
            let path = format!("/complete?estimate={most}&cost={cost}&millis={millis}");
            let reply = self.get(client % GATEWAYS, customer.name, &path);
            if reply.as_ref().is_some_and(|it| it.status == 429) {
                assert!(reply.iter().all(|it| it.head.contains("retry-after: ")));
                customer.refusals.fetch_add(1, Relaxed);
            }
            replies.extend(reply);
            thread::sleep(Duration::from_millis(50));
        }
        replies
    }
}

struct Customer {
    name: &'static str,
    estimate: i64,
    refusals: AtomicUsize,
}

fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn wait_out_the_end_of_a_month() {
    let month = |ahead| Calendar::utc().month(SystemTime::now() + ahead).unwrap();
    while month(Duration::ZERO) != month(PATIENCE) {
        thread::sleep(Duration::from_secs(1));
    }
}

fn assert_limits_hold(url: String) {
    wait_out_the_end_of_a_month();
    let fleet = &Fleet::start(url);
    let reply = fleet.get(0, "ann", "/complete?estimate=30&cost=7").unwrap();
    assert_eq!(reply.body, "cost 7, 7 of 1000 spent\n");
    assert!(reply.head.contains("ratelimit: \"requests\";r=9;t=1"));
    assert_eq!(fleet.get(0, "", "/complete").unwrap().status, 400);

    // A gateway dies while it holds one customer's whole budget.
    let path = format!("/complete?estimate={BUDGET}&cost=1&millis=60000");
    let spare = fleet.spare();
    let _open = fleet.send(0, "stuck", &path).unwrap();
    wait_until("it is reserved", || fleet.usage("stuck") == (0, BUDGET));
    fleet.kill_and_replace(0, spare);
    let reply = fleet
        .get(1, "stuck", "/complete?estimate=1&cost=1")
        .unwrap();
    assert!(reply.body.contains("reserved for other"), "{reply:?}");

    // The first customer meets only the rate limit, and the second the budget too.
    let customers = [("chatty", 1), ("costly", 100)].map(|(name, estimate)| Customer {
        name,
        estimate,
        refusals: AtomicUsize::new(0),
    });
    let (started, stop, mut log) = (Instant::now(), &AtomicBool::new(false), Vec::new());
    let [chatty, costly] = thread::scope(|scope| {
        let clients = customers.each_ref().map(|customer| {
            let client = |it| scope.spawn(move || fleet.load(it, customer, stop));
            Vec::from_iter((0..CLIENTS).map(client))
        });
        for kill in 0..KILLS {
            thread::sleep(Duration::from_millis(500));
            log.extend(fleet.kill_and_replace(kill % GATEWAYS, fleet.spare()));
        }
        wait_until("the budget is spent", || {
            let (spent, reserved) = fleet.usage("costly");
            assert!(spent + reserved <= BUDGET, "{spent} and {reserved}");
            spent + customers[1].estimate > BUDGET
        });
        wait_until("the load has been well above the rate", || {
            customers
                .iter()
                .all(|it| it.refusals.load(Relaxed) > 10 * RATE)
        });
        stop.store(true, Relaxed);
        clients.map(|it| Vec::from_iter(it.into_iter().flat_map(|it| it.join().unwrap())))
    });
    let allowed = RATE + (RATE as f64 * started.elapsed().as_secs_f64()) as usize;
    log.extend((0..GATEWAYS).flat_map(|it| fleet.kill_and_replace(it, fleet.spare())));

    for (customer, replies) in customers
        .map(|it| it.name)
        .into_iter()
        .zip([chatty, costly])
    {
        let line = format!("admitted {customer}");
        let admitted = log.iter().filter(|it| **it == line).count();
        println!("{customer}: {admitted} admitted of {allowed} allowed");
        assert!((RATE + 1..=allowed).contains(&admitted));
        let odd = (replies.iter()).find(|it| ![200, 402, 429].contains(&it.status));
        assert!(odd.is_none(), "{odd:?}");

        let served = replies.iter().filter(|it| it.status == 200);
        let served: i64 = served.map(|it| it.numbers()[0]).sum();
        let (spent, _) = fleet.usage(customer);
        assert!(0 < served && served <= spent && spent <= BUDGET);
        // Whatever the dead have reserved comes free, so the rest can be spent to the last unit.
        if spent < BUDGET {
            assert_eq!(fleet.spend(customer, BUDGET - spent), 200);
        }
        assert_eq!(fleet.spend(customer, 1), 402);
        assert_eq!(fleet.usage(customer), (BUDGET, 0));
    }
    assert_eq!(fleet.spend("stuck", BUDGET), 200);
    assert_eq!(fleet.usage("stuck"), (BUDGET, 0));
}

#[test]
fn three_gateways_keep_their_limits_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    assert_limits_hold(format!("sqlite://{}/gateway.db", folder.path().display()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_gateways_keep_their_limits_on_postgres() {
    assert_limits_hold(shared_url(Kind::Postgres));
}

#[test]
#[ignore = "needs MariaDB"]
fn three_gateways_keep_their_limits_on_mariadb() {
    assert_limits_hold(shared_url(Kind::Mysql));
}

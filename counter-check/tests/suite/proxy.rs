use std::{
    io::{BufRead, BufReader, ErrorKind, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use counter_check::servers::Proxy;

const LONG: Duration = Duration::from_secs(30);

/// A proxy to a server that echoes each line, and the lines that reached that server.
fn echo() -> (Proxy, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://u:p@{}/3?a=b", listener.local_addr().unwrap());
    let (seen, lines) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let seen = seen.clone();
            thread::spawn(move || {
                for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                    let _ = seen.send(line.clone());
                    let _ = (&stream).write_all(format!("{line}\n").as_bytes());
                }
            });
        }
    });
    (Proxy::to(&url).unwrap(), lines)
}

fn connect(proxy: &Proxy) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", proxy.port())).unwrap();
    stream.set_read_timeout(Some(LONG)).unwrap();
    stream
}

/// The reply, or `None` if the connection was closed.
fn ask(mut stream: &TcpStream, request: &str) -> Option<String> {
    stream.write_all(request.as_bytes()).ok()?;
    match BufReader::new(stream).lines().next()? {
        Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("no reply and no close"),
        reply => reply.ok(),
    }
}

#[test]
fn forwards_and_keeps_the_rest_of_the_url() {
    let (proxy, _) = echo();
    let port = proxy.port();
    assert_eq!(proxy.url(), format!("redis://u:p@127.0.0.1:{port}/3?a=b"));
    assert_eq!(ask(&connect(&proxy), "hello\n").unwrap(), "hello");
    assert_eq!(proxy.fired(), Default::default());
    let error = Proxy::to("postgres://u:secret@/db").unwrap_err();
    assert!(!error.to_string().contains("secret"));
}

#[test]
fn drops_one_reply_after_the_request_arrived_even_in_two_pieces() {
    let (proxy, seen) = echo();
    let client = connect(&proxy);
    proxy.drop_reply_to("COMMIT");
    assert_eq!(ask(&client, "BEGIN\nCOM").unwrap(), "BEGIN");
    assert_eq!(proxy.fired().dropped_replies, 0);
    assert_eq!(ask(&client, "MIT\n"), None);
    assert_eq!(Vec::from_iter(seen.try_iter()), ["BEGIN", "COMMIT"]);
    assert_eq!(ask(&connect(&proxy), "COMMIT\n").unwrap(), "COMMIT");
    assert_eq!(proxy.fired().dropped_replies, 1);
}

#[test]
fn drops_a_request_and_ignores_bytes_sent_before_the_trap() {
    let (proxy, seen) = echo();
    let client = connect(&proxy);
    assert!(ask(&client, "COMMIT 1\n").is_some());
    proxy.drop_request("COMMIT");
    assert!(ask(&client, "BEGIN\n").is_some());
    assert_eq!(ask(&client, "COMMIT 2\n"), None);
    assert_eq!(Vec::from_iter(seen.try_iter()), ["COMMIT 1", "BEGIN"]);
    assert_eq!(proxy.fired().dropped_requests, 1);
}

#[test]
fn a_partition_holds_data_until_it_heals() {
    let (proxy, seen) = echo();
    let mut client = connect(&proxy);
    proxy.partition();
    client.write_all(b"late\n").unwrap();
    let start = Instant::now();
    while proxy.fired().held == 0 {
        assert!(start.elapsed() < LONG);
        thread::sleep(Duration::from_millis(1));
    }
    assert!(seen.recv_timeout(Duration::from_millis(50)).is_err());
    proxy.heal();
    assert_eq!(ask(&client, "").unwrap(), "late");
}

#[test]
fn refuses_cuts_delays_and_heals() {
    let (proxy, _) = echo();
    let old = connect(&proxy);
    assert!(ask(&old, "a\n").is_some());
    proxy.refuse();
    assert_eq!(ask(&connect(&proxy), "b\n"), None);
    assert!(ask(&old, "c\n").is_some());
    proxy.cut();
    assert_eq!(ask(&old, ""), None);
    proxy.heal();
    proxy.delay(Duration::from_millis(20));
    let start = Instant::now();
    assert!(ask(&connect(&proxy), "d\n").is_some());
    assert!(start.elapsed() >= Duration::from_millis(40));
    let fired = proxy.fired();
    assert_eq!((fired.refused, fired.cut, fired.delayed), (1, 1, 2));
}

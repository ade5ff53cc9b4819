//! One endpoint in front of shards, as hosted services have. It splits MGET, runs a script on the
//! shard of its first key, passes all else to the first shard, and reconnects without a word.

use std::{
    io::{self, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use counter_check::servers::Server;
use redis::{ConnectionLike, Parser, Value};

/// May change a request, or give a line to answer it with.
pub type Filter = fn(&mut Vec<String>) -> Option<&'static str>;

pub struct Endpoint {
    port: u16,
    has_ended: Arc<AtomicBool>,
}

struct Shard(redis::Client, Option<redis::Connection>);

impl Endpoint {
    pub fn to(shards: &[Server]) -> Self {
        Self::filtering(shards, |_| None)
    }

    pub fn filtering(shards: &[Server], filter: Filter) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let urls: Vec<String> = shards.iter().map(Server::url).collect();
        let has_ended = Arc::new(AtomicBool::new(false));
        let end = has_ended.clone();
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !end.load(SeqCst)) {
                let shard = |url: &String| Shard(redis::Client::open(&**url).unwrap(), None);
                let shards = urls.iter().map(shard).collect();
                thread::spawn(move || serve(client?, shards, filter));
            }
        });
        Self { port, has_ended }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.has_ended.store(true, SeqCst);
        // It wakes the listener.
        drop(TcpStream::connect(("127.0.0.1", self.port)));
    }
}

fn serve(mut client: TcpStream, mut shards: Vec<Shard>, filter: Filter) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut parser = Parser::new();
    while let Ok(request) = parser.parse_value(&client) {
        let mut words: Vec<String> = redis::from_redis_value(request).unwrap();
        let reply = match filter(&mut words) {
            Some(line) => format!("{line}\r\n"),
            None => encode(&route(&words, &mut shards)?),
        };
        client.write_all(reply.as_bytes())?;
    }
    Ok(())
}

fn route(words: &[String], shards: &mut [Shard]) -> io::Result<Value> {
    let count = shards.len();
    let place = |key: &String| key.bytes().map(usize::from).sum::<usize>() % count;
    match &*words[0] {
        "EVAL" | "EVALSHA" => shards[place(&words[3])].send(words),
        "MGET" => {
            let get = |key: &String| shards[place(key)].send(&["GET".into(), key.clone()]);
            let values: io::Result<_> = words[1..].iter().map(get).collect();
            values.map(Value::Array)
        }
        _ => shards[0].send(words),
    }
}

impl Shard {
    fn send(&mut self, words: &[String]) -> io::Result<Value> {
        let mut command = redis::Cmd::new();
        command.arg(words);
        if let Some(Ok(reply)) = self.1.as_mut().map(|it| it.req_command(&command)) {
            return Ok(reply);
        }
        let connection = self.0.get_connection().map_err(io::Error::other)?;
        let reply = self.1.insert(connection).req_command(&command);
        reply.map_err(io::Error::other)
    }
}

fn encode(value: &Value) -> String {
    match value {
        Value::Nil => "$-1\r\n".into(),
        Value::Okay => "+OK\r\n".into(),
        Value::Int(number) => format!(":{number}\r\n"),
        Value::SimpleString(text) => format!("+{text}\r\n"),
        Value::BulkString(text) => {
            format!("${}\r\n{}\r\n", text.len(), str::from_utf8(text).unwrap())
        }
        Value::Array(items) => {
            let encoded: String = items.iter().map(encode).collect();
            format!("*{}\r\n{encoded}", items.len())
        }
        Value::ServerError(error) => {
            format!("-{} {}\r\n", error.code(), error.details().unwrap_or(""))
        }
        other => panic!("{other:?} is not RESP2"),
    }
}

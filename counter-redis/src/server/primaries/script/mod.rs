//! The script that runs a request, and the form in which requests and replies travel.

mod reply;
mod request;

use std::sync::LazyLock;

use redis::{Cmd, Script};
pub(super) use reply::decode;

use crate::partitioned::{Change, Request};

pub(super) const RIGHTS: &str = include_str!("rights.lua");

const BODY: &str = concat!(
    include_str!("start.lua"),
    include_str!("index.lua"),
    include_str!("reads.lua"),
    include_str!("sums.lua"),
    include_str!("request.lua"),
);

/// The first is refused by a server that is out of memory, and the second is not. Neither says that
/// it only reads, so a primary that has become a replica refuses both, and answers no stale read.
pub(super) static SOURCES: LazyLock<[String; 2]> =
    LazyLock::new(|| ["#!lua\n", "#!lua flags=allow-oom\n"].map(|it| [it, BODY].concat()));
static SCRIPTS: LazyLock<[Script; 2]> =
    LazyLock::new(|| SOURCES.each_ref().map(|it| Script::new(it)));

/// The command that runs a request on the partition with these two keys.
pub(super) fn command(keys: &[String; 2], request: &Request) -> Cmd {
    let needs_no_room = match &request.change {
        Some(Change::Writes(writes)) => writes.makes_room,
        change => change.is_none(),
    };
    let request = request::encode(request);
    let mut command = Cmd::with_capacity(6, request.len() + 2 * keys[1].len() + 64);
    let script = SCRIPTS[usize::from(needs_no_room)].get_hash();
    command
        .arg("EVALSHA")
        .arg(script)
        .arg("2")
        .arg(keys)
        .arg(&request[..]);
    command
}

//! The command with Redis as the store.

mod commands;
mod resharding;
mod transfer;

use counter_check::servers::{Kind, Server, ServerConfig};

use crate::shell::Shell;

/// One that the command has no warning about.
fn safe_server() -> ServerConfig {
    ServerConfig::store(Kind::Redis).setting("appendfsync", "always")
}

/// With a store of its own for each number of partitions.
fn shell_on(server: &Server, partitions: u16) -> Shell {
    let url = format!(
        "{}?prefix=of{partitions}:&partitions={partitions}",
        server.url()
    );
    Shell::new().with("COUNTER_DB", url)
}

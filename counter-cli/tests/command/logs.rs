//! Logs that are counted once.

mod fields;
mod killed;
mod offsets;
mod resume;

use std::{fs::OpenOptions, io::Write};

use flate2::{Compression, write::GzEncoder};

use crate::shell::Shell;

fn append(shell: &Shell, file: &str, text: impl AsRef<[u8]>) {
    let mut options = OpenOptions::new();
    let file = options.create(true).append(true).open(shell.path(file));
    file.unwrap().write_all(text.as_ref()).unwrap();
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

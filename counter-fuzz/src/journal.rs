//! A fuzzer cannot guess checksums, so this also puts sound frames around its records.

use std::{fs, sync::LazyLock};

use counter_memory::JournalContents;
use tempfile::TempDir;

const FILE_MAGIC: &[u8] = b"CNTRJRNL";
const FRAME_MAGIC: [u8; 4] = [0xf7, 0xc0, 0xfe, 0xc1];
const WRITER: [u8; 8] = 1_u64.to_le_bytes();
const GENERATION: [u8; 8] = 1_u64.to_le_bytes();

/// The input is a whole file, or else the number of a format and then records.
pub fn journal(input: &[u8]) -> bool {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let file = match input {
        [format, records @ ..] if !input.starts_with(FILE_MAGIC) => sealed(*format, records),
        _ => input.into(),
    };
    fs::write(FOLDER.path().join("journal"), file).unwrap();
    let read = JournalContents::read_all(FOLDER.path());
    fs::remove_file(FOLDER.path().join("journal")).unwrap();
    read.is_ok()
}

/// A file with one frame, as `docs/formats.md` specifies it.
fn sealed(format: u8, records: &[u8]) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32fast::hash(bytes).to_le_bytes();
    let (format, mode, store, confirmed) = ([format, 0, 0, 0], [1], [7; 16], [0; 8]);
    let mut file = [
        FILE_MAGIC,
        &format,
        &mode,
        &store,
        &WRITER,
        &confirmed,
        &GENERATION,
    ]
    .concat();
    file.extend(checksum(&file));
    let [offset, length] = [file.len(), records.len()].map(|it| (it as u64).to_le_bytes());
    let head = [&FRAME_MAGIC[..], &length, &[0; 8], &checksum(records)].concat();
    let seal = checksum(&[&WRITER[..], &GENERATION, &offset, &head].concat());
    [&file, &head, &seal[..], records].concat()
}

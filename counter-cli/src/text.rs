//! Text as users save it.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

/// No byte order mark starts with a lower byte.
const LEAST_OF_MARKS: u8 = 0xEF;
const GZIP_START: [u8; 2] = [0x1F, 0x8B];

/// As [`decoded`], for text that may be gzipped.
pub fn unpacked<'a>(
    input: impl Read + Send + 'a,
) -> io::Result<BufReader<Box<dyn Read + Send + 'a>>> {
    let mut input = BufReader::new(input);
    match input.fill_buf()? {
        // A terminal would wait for a second end of input.
        [] => decoded(io::empty()),
        start if start.starts_with(&GZIP_START) => decoded(MultiGzDecoder::new(input)),
        _ => decoded(input),
    }
}

/// Whether input that starts so is read through no decoder. A decoder takes its end for final.
pub fn is_plain(start: &[u8]) -> bool {
    start.first().is_some_and(|it| *it < LEAST_OF_MARKS) && !start.starts_with(&GZIP_START)
}

/// UTF-8, or UTF-16 with a byte order mark, as UTF-8 without one. Other bytes pass as they are.
pub fn decoded<'a>(
    input: impl Read + Send + 'a,
) -> io::Result<BufReader<Box<dyn Read + Send + 'a>>> {
    let mut input = BufReader::new(input);
    // The decoder waits for a fourth byte, and would hold back a pipe's short first line.
    if input.fill_buf()?.first() < Some(&LEAST_OF_MARKS) {
        return Ok(BufReader::new(Box::new(input)));
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoder = decoder.utf8_passthru(true).strip_bom(true).build(input);
    Ok(BufReader::new(Box::new(decoder)))
}

//! Text as users save it.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// UTF-8, or UTF-16 with a byte order mark, as UTF-8 without one. Other bytes pass as they are.
pub fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
}

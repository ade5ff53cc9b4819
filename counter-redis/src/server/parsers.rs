//! The parsers by themselves, for the fuzzer.

use std::time::Duration;

use counter_core::StoreId;

use super::{address::Address, layout::Layout};
use crate::protocol::{Claim, Witness};

/// Reads a URL without using it.
pub fn check_url(url: &str) -> Result<(), String> {
    Address::parse(url).map(drop)
}

/// What a cache that knows the witness 0 makes of the entry under this name.
pub fn read_entry(name: &[u8], entry: &[u8], ttl: Duration) -> Claim {
    Layout::new("", StoreId::new(0), ttl).entry(name, entry, &[Witness(0)])
}

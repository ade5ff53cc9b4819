//! A whole store as a stream: from one snapshot, and into an empty store of any kind.

mod export;
mod restore;
mod snapshot;
mod write;

//! An API gateway.

fn main() {}

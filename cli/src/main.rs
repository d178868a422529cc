//! The `ferrotile` command.

fn main() {}

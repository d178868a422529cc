//! Checks against things that this project did not write. Each installs what it needs.

use anyhow::{Context, Result, ensure};

type Check = fn() -> Result<()>;

const CHECKS: &[(&str, Check)] = &[];

/// Runs the checks whose name contains `filter`.
pub fn run(filter: &str) -> Result<()> {
    let chosen: Vec<_> = CHECKS.iter().filter(|(name, _)| name.contains(filter)).collect();
    ensure!(!chosen.is_empty(), "no conformance check has {filter:?} in its name");
    for (name, check) in chosen {
        println!("== {name}");
        check().with_context(|| format!("the conformance check {name:?} failed"))?;
    }
    Ok(())
}

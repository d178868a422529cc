//! Checks against things that this project did not write. Each installs what it needs.

pub mod ck;
mod decode;
mod headers;
mod launch;
mod ptxas;
mod runtime;
mod tensors;
mod tools;
pub mod triton;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

type Check = fn(&Shell) -> Result<()>;

const CHECKS: &[(&str, Check)] = &[
    ("decode", decode::check),
    ("headers", headers::check),
    ("hip-headers", headers::streamed::check),
    ("runtime", runtime::check),
    ("ptxas", ptxas::check),
    ("ck", ck::check),
    ("triton", triton::check),
];

/// Runs the checks whose name contains `filter`.
pub fn run(filter: &str) -> Result<()> {
    let chosen: Vec<_> = CHECKS.iter().filter(|(name, _)| name.contains(filter)).collect();
    ensure!(!chosen.is_empty(), "no conformance check has {filter:?} in its name");
    for (name, check) in chosen {
        println!("== {name}");
        check(&crate::shell()?)
            .with_context(|| format!("the conformance check {name:?} failed"))?;
    }
    Ok(())
}

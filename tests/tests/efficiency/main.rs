//! What AMD's kernels spend, from their code and the emulator's counts.

mod attention;
mod gemm;
mod hot_loop;
mod layer;
mod norm;
mod packed;

use std::time::Duration;

use anyhow::Result;
use ferrotile::internal::Emulator;
use ferrotile_emulator::Processor;
use ferrotile_emulator::hsa::{Agent, Config};
use ferrotile_emulator::machine::Counts;
use ferrotile_suite::{Workload, solve};

/// What the second of two `cases` executes beyond the first.
fn between(processor: Processor, cases: [impl Workload; 2]) -> Result<Counts> {
    let mut config = Config::default();
    config.agents = vec![Agent::Cpu, Agent::Emulated(processor)];
    let emulator = Emulator::new(config)?;
    let device = emulator.open(0, Duration::from_secs(600))?;
    let [short, long] = cases.map(|case| {
        let (inputs, before) = (case.inputs()?, emulator.runtime().executed());
        solve(&device, &case, &inputs)?;
        anyhow::Ok(emulator.runtime().executed() - before)
    });
    Ok(long? - short?)
}

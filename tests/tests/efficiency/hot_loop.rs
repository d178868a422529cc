//! Counts what the hot loop of the f16 product at 4096^3 executes, as the difference between two
//! runs of one workgroup that differ only in K.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferrotile::internal::{self, Emulator};
use ferrotile::{Device, Gemm, GemmPipeline, GemmPipelineScheduler, f16};
use ferrotile_emulator::Processor;
use ferrotile_emulator::hsa::{Agent, Config};
use ferrotile_emulator::machine::Counts;

const SIDE: usize = 4096;
/// All but the first 256 of that product's K.
pub const AT_4096: [usize; 2] = [256, SIDE];

pub struct HotLoop {
    pub kernel: &'static str,
    pub pipeline: GemmPipeline,
    pub waves: u32,
    /// The tiles along K that `counts` covers.
    pub steps: usize,
    pub counts: Counts,
}

/// Calls `body` with a product of ones.
fn with_product<T>(
    device: &Device,
    [m, n, k]: [usize; 3],
    body: impl FnOnce(Gemm) -> Result<T>,
) -> Result<T> {
    let (a, b) = (device.upload(&vec![f16::ONE; m * k])?, device.upload(&vec![f16::ONE; n * k])?);
    let mut c = device.zeros::<f16>(m * n)?;
    body(Gemm::new(a.view(&[m, k])?, b.view(&[n, k])?, c.view_mut(&[m, n])?))
}

/// Counts what lies between two `depths`.
pub fn measure(processor: Processor, depths: [usize; 2]) -> Result<HotLoop> {
    let mut config = Config::default();
    config.agents = vec![Agent::Cpu, Agent::Emulated(processor)];
    let emulator = Emulator::new(config)?;
    let device = emulator.open(0, Duration::from_secs(600))?;
    let (pipeline, kernel) = with_product(&device, [SIDE; 3], |product| {
        let pipeline = product.pipeline(&device)?.context("the emulator has no pipeline")?;
        Ok((pipeline, internal::launches(&product.plan(&device)?)?[0].kernel))
    })?;
    ensure!(pipeline.scheduler == GemmPipelineScheduler::Intrawave, "it chose {pipeline:?}");

    let [m, n, depth] = pipeline.tile;
    let [short, long] = depths.map(|k| {
        with_product(&device, [m, n, k], |product| {
            let product = product.scheduler(pipeline.scheduler);
            let tail = product.pipeline(&device)?.map(|pipeline| pipeline.tail);
            let mut plan = product.plan(&device)?;
            let [launch] = &internal::launches(&plan)?[..] else { bail!("it is not one launch") };
            ensure!((launch.kernel, tail) == (kernel, Some(pipeline.tail)), "it takes other code");
            let before = emulator.runtime().executed();
            plan.run()?;
            device.synchronize()?;
            Ok((
                emulator.runtime().executed() - before,
                launch.workgroup[0] / processor.wave_size(),
            ))
        })
    });
    let ((short, _), (long, waves)) = (short?, long?);
    let steps = (depths[1] - depths[0]) / depth;
    Ok(HotLoop { kernel: kernel.name(), pipeline, waves, steps, counts: long - short })
}

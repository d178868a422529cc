//! Counts what the hot loop of a 16-bit product at 4096^3 executes with `Intrawave`, as the difference between two
//! runs of one workgroup that differ only in K.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrotile::internal::{self, Emulator};
use ferrotile::{DataType, Device, Gemm, GemmPipeline, GemmPipelineScheduler, TensorDesc, f16};
use ferrotile_emulator::Processor;
use ferrotile_emulator::hsa::{Agent, Config};
use ferrotile_emulator::machine::Counts;

const SIDE: usize = 4096;
/// All but the first 256 of that product's K.
pub const AT_4096: [usize; 2] = [256, SIDE];

/// A type, and whether it is multiplied with `fast_accum`.
pub type Mode = (DataType, bool);

pub struct HotLoop {
    pub kernel: &'static str,
    pub pipeline: GemmPipeline,
    pub waves: u32,
    /// The tiles along K that `counts` covers.
    pub steps: usize,
    pub counts: Counts,
}

/// Calls `body` with a product of equal, ordinary numbers.
fn with_product<T>(
    device: &Device,
    (dtype, fast_accum): Mode,
    [m, n, k]: [usize; 3],
    body: impl FnOnce(Gemm) -> Result<T>,
) -> Result<T> {
    let (a, b) = (device.upload(&vec![f16::ONE; m * k])?, device.upload(&vec![f16::ONE; n * k])?);
    let mut c = device.zeros::<f16>(m * n)?;
    let [of_a, of_b, of_c] = [[m, k], [n, k], [m, n]].map(|dims| TensorDesc::packed(dtype, &dims));
    body(
        Gemm::new(a.view_as(of_a?)?, b.view_as(of_b?)?, c.view_mut_as(of_c?)?)
            .fast_accum(fast_accum),
    )
}

/// Counts what lies between two `depths`.
pub fn measure(processor: Processor, mode: Mode, depths: [usize; 2]) -> Result<HotLoop> {
    let mut config = Config::default();
    config.agents = vec![Agent::Cpu, Agent::Emulated(processor)];
    let emulator = Emulator::new(config)?;
    let device = emulator.open(0, Duration::from_secs(600))?;
    let (pipeline, kernel) = with_product(&device, mode, [SIDE; 3], |product| {
        let product = product.scheduler(GemmPipelineScheduler::Intrawave);
        let pipeline = product.pipeline(&device)?.context("the emulator has no pipeline")?;
        Ok((pipeline, internal::launches(&product.plan(&device)?)?[0].kernel))
    })?;

    let [m, n, depth] = pipeline.tile;
    let [short, long] = depths.map(|k| {
        // With a short tile, so narrow a product is summed as the wide one is, and not in parts.
        with_product(&device, mode, [m, n, k - 8], |product| {
            let product = product.scheduler(pipeline.scheduler);
            let tail = product.pipeline(&device)?.map(|pipeline| pipeline.tail);
            let mut plan = product.plan(&device)?;
            // A second launch, which mends f16 on gfx90a, does the same at any depth.
            let launch = &internal::launches(&plan)?[0];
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

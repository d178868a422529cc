//! Times every way that the planner weighs on NVIDIA for some products, beside its
//! estimate, as a line of tab-separated values each. It fails if two ways give different bits.
//!
//! `gemm_choices MODE MxNxK...`, where the mode is `bf16`, `fast`, `groups`, or for fp8 `rows` or
//! `blocks`, which say how it is scaled.

use anyhow::{Context, Result, ensure};
use ferrotile::DataType::{Bf16, F8E4M3};
use ferrotile::{
    Buffer, DataType, Device, DeviceId, Gemm, GemmPipelineScheduler, Plan, TensorDesc, bf16,
    internal,
};
use ferrotile_suite::Array;

/// Several times what L2 holds.
const FOOTPRINT: usize = 200 << 20;

/// Choices that the planner expects to take more than this times the best are not timed.
const SLOWEST: f32 = 1.5;

/// Where groups end, in 256ths of the rows.
const ENDS: [usize; 8] = [21, 30, 77, 103, 140, 201, 212, 256];

struct Set {
    a: Buffer<u8>,
    b: Buffer<u8>,
    c: Buffer<bf16>,
    ends: Buffer<i32>,
}

fn input_type(mode: &str) -> DataType {
    if matches!(mode, "rows" | "blocks") { F8E4M3 } else { Bf16 }
}

/// Overlapping runs of `source`, so that no two rows are alike.
fn random(device: &Device, source: &Array, len: usize) -> Result<Buffer<u8>> {
    let (size, run) = (source.element_bytes(), source.bytes.len() / 2);
    let mut bytes = device.zeros::<u8>(len * size)?;
    for (turn, start) in (0..len * size).step_by(run).enumerate() {
        bytes.write(start, &source.bytes[7 * turn * size..][..run.min(len * size - start)])?;
    }
    Ok(bytes)
}

fn product<'a>(
    mode: &str,
    [m, n, k]: [usize; 3],
    set: &'a mut Set,
    scales: &'a Buffer<f32>,
) -> Result<Gemm<'a>> {
    let (dtype, b_dims) = (input_type(mode), &[ENDS.len(), n, k][usize::from(mode != "groups")..]);
    let (a, b) = (TensorDesc::packed(dtype, &[m, k])?, TensorDesc::packed(dtype, b_dims)?);
    let gemm =
        Gemm::new(set.a.view_as(a)?, set.b.view_as(b)?, set.c.view_mut(&[m, n])?).split_k(true);
    let scale = |dims: &[usize]| scales.view_as(TensorDesc::packed(DataType::F32, dims)?);
    Ok(match mode {
        "rows" => gemm.a_scale(scale(&[m])?).b_scale(scale(&[n])?),
        "blocks" => gemm
            .a_block_scale(scale(&[m, k / 128])?)
            .b_block_scale(scale(&[n.div_ceil(128), k / 128])?),
        "groups" => gemm.group_ends(set.ends.view(&[ENDS.len()])?),
        _ => gemm.fast_accum(mode == "fast"),
    })
}

fn main() -> Result<()> {
    let (device, mut arguments) = (Device::open(DeviceId::Cuda(0))?, std::env::args().skip(1));
    let mode = arguments.next().context("name a mode")?;
    let (dtype, groups) = (input_type(&mode), if mode == "groups" { ENDS.len() } else { 1 });
    let source = Array::normal(dtype, &[1 << 22], (0.0, 1.0), 0)?;
    let scales = device.upload(&Vec::from_iter((0..1 << 20).map(|at| 1.0 + (at % 101) as f32)))?;
    for text in arguments {
        let lens = text.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        let shape @ [m, n, k] = lens.try_into().ok().context("a shape is MxNxK")?;
        let count =
            FOOTPRINT.div_ceil((m + groups * n) * k * dtype.bits() as usize / 8).clamp(2, 32);
        let make = |_| -> Result<Set> {
            let (a, b) =
                (random(&device, &source, m * k)?, random(&device, &source, groups * n * k)?);
            Ok(Set {
                a,
                b,
                c: device.zeros(m * n)?,
                ends: device.upload(&ENDS.map(|end| (end * m / 256) as i32))?,
            })
        };
        let mut sets = (0..count).map(make).collect::<Result<Vec<_>>>()?;
        let gemm = product(&mode, shape, &mut sets[0], &scales)?;
        let choices = internal::gemm_choices(&gemm, &device)?.into_iter();
        let choices: Vec<_> =
            choices.map_while(|(name, cost)| Some((name, cost? as f32))).collect();
        gemm.scheduler(GemmPipelineScheduler::Intrawave).run(&device)?;
        // The last rows hold the last tiles, and reading all would take longer than the timing.
        let (start, mut got) =
            ((m * n).saturating_sub(1 << 20), vec![bf16::ZERO; (m * n).min(1 << 20)]);
        sets[0].c.read(start, &mut got)?;
        let (expected, least) =
            (got.clone(), choices.iter().fold(f32::MAX, |least, choice| least.min(choice.1)));
        for (index, (name, cost)) in
            choices.iter().enumerate().filter(|(_, choice)| choice.1 <= SLOWEST * least)
        {
            got.fill(bf16::NAN);
            sets[0].c.write(start, &got)?;
            let plan = |set| {
                Ok(internal::with_choice(product(&mode, shape, set, &scales)?, index)
                    .plan(&device)?)
            };
            let mut plans = sets.iter_mut().map(plan).collect::<Result<Vec<_>>>()?;
            // A first run allocates the workspace.
            plans.iter_mut().try_for_each(Plan::run)?;
            let mut times = internal::time_plans(&device, &mut plans, 5)
                .with_context(|| format!("{text} by {name}"))?;
            times.sort();
            println!(
                "{mode}\t{text}\t{name}\t{cost:.0}\t{:.2}",
                1e6 * times[2].as_secs_f64() / count as f64
            );
            drop(plans);
            sets[0].c.read(start, &mut got)?;
            ensure!(got == expected, "{name} gives other bits for {text}");
        }
    }
    Ok(())
}

//! Runs Welford's update and merge on a device, for the kernel suite.

use ferrotile_device::abi::{Listed, Threads};
use ferrotile_device::kernels::norm::probe::{self, Args, INSTANCES, Instance, WORKGROUP};
pub use ferrotile_device::welford::Welford;

use crate::runtime::launch::Launch;
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{Buffer, Device, Element, Result, catalogue};

/// The most values, if each side had as many as the longest.
const LIMIT: usize = 1 << 28;

/// The kernel that [`welford_probe`] launches on a GPU.
pub fn welford_probe_kernel(fast_fdiv: bool) -> Result<Kernel> {
    catalogue::kernel(INSTANCES, Instance::new(fast_fdiv))
}

/// For each case: both sides' statistics by `welford_update`, and then their `welford_merge`.
pub fn welford_probe(
    device: &Device,
    fast_fdiv: bool,
    cases: &[[Vec<f32>; 2]],
) -> Result<Vec<[Welford<f32>; 3]>> {
    let sides = cases.as_flattened();
    let side = sides.iter().map(Vec::len).fold(1, usize::max);
    require!((1..=LIMIT / side).contains(&sides.len()), "a probe's limit is {LIMIT}");
    if device.is_cpu() {
        let run = |case: &[Vec<f32>; 2]| {
            let sides = case.each_ref().map(|side| side.iter().copied());
            if fast_fdiv { probe::case::<true>(sides) } else { probe::case::<false>(sides) }
        };
        return Ok(cases.iter().map(run).collect());
    }
    let mut values = vec![f32::NAN; sides.len() * side];
    for (room, given) in values.chunks_mut(side).zip(sides) {
        room[..given.len()].copy_from_slice(given);
    }
    let counts: Vec<_> = sides.iter().map(|given| given.len() as i32).collect();
    let (values, counts) = (device.upload(&values)?, device.upload(&counts)?);
    let results = device.upload(&vec![f32::NAN; 9 * cases.len()])?;
    let args = Args {
        values: Listed {
            start: Some(operand("values", &values, device)?),
            len: values.len() as u32,
        },
        counts: Listed {
            start: Some(operand("counts", &counts, device)?),
            len: counts.len() as u32,
        },
        results: Some(operand("results", &results, device)?),
        side: side as u32,
    };
    let grid = [(cases.len() as u32).div_ceil(WORKGROUP), 1];
    let launch =
        Launch::new(welford_probe_kernel(fast_fdiv)?, grid, WORKGROUP, 0, (args, Threads {}));
    // SAFETY: the three buffers have room for every case, and nothing else holds them.
    unsafe { device.backend().launch(&launch)? };
    let words = results.to_vec()?;
    let states: &[[[f32; 3]; 3]] = bytemuck::cast_slice(&words);
    let state = |[mean, m2, count]: [f32; 3]| Welford { mean, m2, count: count.to_bits() };
    Ok(states.iter().map(|case| case.map(state)).collect())
}

fn operand<T: Element>(name: &'static str, buffer: &Buffer<T>, device: &Device) -> Result<Operand> {
    buffer.view(&[buffer.len()])?.operand(name, device)
}

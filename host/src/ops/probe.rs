//! Runs Welford's update and merge on a device, for the kernel suite.

use ferrotile_device::catalogue::Operation;
use ferrotile_device::probe::{self, Args, Instance, WORKGROUP};
pub use ferrotile_device::welford::Welford;

use crate::runtime::launch::Launch;
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{Buffer, Device, Element, Result, catalogue};

/// The most cases, and the most values on a side.
const LIMIT: usize = 1 << 16;

/// The kernel that [`welford_probe`] launches on a GPU.
pub fn welford_probe_kernel(fast_fdiv: bool) -> Result<Kernel> {
    catalogue::kernel(Operation::probe(Instance::new(fast_fdiv)))
}

/// For each case: both sides' statistics by `welford_update`, and then their `welford_merge`.
pub fn welford_probe(
    device: &Device,
    fast_fdiv: bool,
    cases: &[[Vec<f32>; 2]],
) -> Result<Vec<[Welford<f32>; 3]>> {
    let sides = cases.as_flattened();
    let side = sides.iter().map(Vec::len).fold(1, usize::max);
    require!((1..=LIMIT).contains(&cases.len()) && side <= LIMIT, "a probe's limit is {LIMIT}");
    let mut values = vec![f32::NAN; sides.len() * side];
    for (room, given) in values.chunks_mut(side).zip(sides) {
        room[..given.len()].copy_from_slice(given);
    }
    let counts: Vec<_> = sides.iter().map(|given| given.len() as i32).collect();
    let (values, counts) = (device.upload(&values)?, device.upload(&counts)?);
    let results = device.upload(&vec![f32::NAN; 9 * cases.len()])?;
    let args = Args {
        values: Some(operand("values", &values, device)?),
        counts: Some(operand("counts", &counts, device)?),
        results: Some(operand("results", &results, device)?),
        cases: cases.len() as u32,
        side: side as u32,
    };

    if device.is_cpu() {
        let [values, counts, results] = [args.values, args.counts, args.results].map(|operand| {
            std::ptr::with_exposed_provenance_mut(operand.map_or(0, |at| at.address() as usize))
        });
        let args = Args { values, counts, results, cases: args.cases, side: args.side };
        let run = if fast_fdiv { probe::run_case::<true> } else { probe::run_case::<false> };
        // SAFETY: the three buffers have room for every case, and nothing else holds them.
        (0..args.cases).for_each(|case| unsafe { run(args, case) });
    } else {
        let (kernel, grid) =
            (welford_probe_kernel(fast_fdiv)?, [args.cases.div_ceil(WORKGROUP), 1]);
        let launch = Launch::new(kernel, grid, WORKGROUP, 0, args.values());
        // SAFETY: as above.
        unsafe { device.backend().launch(&launch)? };
    }
    let words = results.to_vec()?;
    let states: &[[[f32; 3]; 3]] = bytemuck::cast_slice(&words);
    let state = |[mean, m2, count]: [f32; 3]| Welford { mean, m2, count: count.to_bits() };
    Ok(states.iter().map(|case| case.map(state)).collect())
}

fn operand<T: Element>(name: &'static str, buffer: &Buffer<T>, device: &Device) -> Result<Operand> {
    buffer.view(&[buffer.len()])?.operand(name, device)
}

//! Offsets past 32 bits, and the shapes of real layers. None needs more than 10 GB of device memory.

use super::*;
use crate::large::{ensure_periodic, ensure_spread};

/// A prime, so that an offset which wraps lands on a different row.
const PERIOD: usize = 251;

pub(super) fn checks(device: DeviceId) -> Vec<Check> {
    let mut checks = checks! {
        Large: rows_2_to_the_32_apart, tiles_past_4_gib;
    };
    // These would take the emulator minutes each.
    if !device.is_emulator() {
        checks.push(Check::new("packed_result_past_4_gib", Tier::Large, |device| {
            periodic(device, Case::new(F16, [PERIOD, 32768, 8]).output(F32), 33000)
        }));
        checks.push(Check::new("more_than_2_to_the_24_rows", Tier::Large, |device| {
            periodic(device, Case::new(F16, [PERIOD * 64, 2, 8]), (1 << 24) + 1)
        }));
        // The CPU multiplies every type with the same code.
        let dtypes = if device == DeviceId::Cpu { &[Bf16][..] } else { &INPUTS };
        checks.extend(for_types("16x8192x8192", Tier::Large, dtypes, |device, dtype| {
            check_all(device, scheduled(Case::new(dtype, [16, 8192, 8192])))
        }));
        checks.extend(for_types("4096x4096x4096", Tier::Large, dtypes, cube));
    }
    checks
}

/// Sampled rows are compared with float64, and every kernel's whole result with the first's.
fn cube(device: &Device, dtype: DataType) -> Result<()> {
    let case = Case::new(dtype, [4096; 3]);
    let (inputs, rows) = (case.inputs()?, Vec::from_iter((0..4096).step_by(91)));
    let (c, (sample, sampled)) = (solve(device, &case, &inputs)?, case.with_rows(&inputs, &rows));
    case.explaining(|| sample.verify(device, &sampled, &[c[0].pick_rows(&rows)]))?;
    // The CPU has no schedulers.
    let others = scheduled(case).filter(|_| device.info().id != DeviceId::Cpu);
    others
        .chain([case.class(Class::Columns)])
        .try_for_each(|it| it.ensure_gives(device, &inputs, &c))
}

/// Repeats the rows of `tile`'s `a` until there are `m`, and expects its `c` repeated likewise.
fn periodic(device: &Device, tile: Case, m: usize) -> Result<()> {
    let whole = Case { shape: [m, tile.shape[1], tile.shape[2]], ..tile };
    ensure_periodic(device, &whole, &tile.inputs()?, &tile.check(device)?[0])
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Far {
    A,
    B,
    /// `b` as `[K, N]`.
    Depths,
    C,
}

fn rows_2_to_the_32_apart(device: &Device) -> Result<()> {
    for (far, dtype, shape) in [
        (Far::A, F16, [2, 6, 72]),
        (Far::A, S8, [2, 6, 71]),
        (Far::B, Bf16, [5, 2, 72]),
        (Far::Depths, F16, [5, 6, 2]),
        (Far::C, F16, [2, 6, 72]),
    ] {
        spread_out(device, Case::new(dtype, shape), far, 1 << 32)?;
    }
    Ok(())
}

/// Strides that fit 32 bits, and pass 4 GiB within one tile or from one tile to another.
fn tiles_past_4_gib(device: &Device) -> Result<()> {
    for (rows, stride) in [(24, 1 << 27), (296, 1 << 23), (2200, 1 << 20)] {
        for (far, shape) in [
            (Far::A, [rows, 6, 72]),
            (Far::B, [5, rows, 72]),
            (Far::Depths, [5, 6, rows]),
            (Far::C, [rows, 6, 72]),
        ] {
            spread_out(device, Case::new(F16, shape), far, stride)?;
        }
    }
    Ok(())
}

/// With the rows of one matrix `stride` elements apart, every scheduler gives the packed result.
fn spread_out(device: &Device, mut case: Case, far: Far, stride: usize) -> Result<()> {
    let (mut inputs, expected) = (case.inputs()?, case.check(device)?);
    let b = if far == Far::Depths { Far::Depths } else { Far::B };
    if far == Far::Depths {
        (inputs[1], case.options.transpose_b) = (inputs[1].transposed(), false);
    }
    let apart = |tensor: usize| if [Far::A, b, Far::C][tensor] == far { stride } else { 1 << 12 };
    ensure_spread(device, scheduled(case), (&inputs, &expected), apart)
        .with_context(|| format!("with the rows of {far:?} {stride} apart"))
}

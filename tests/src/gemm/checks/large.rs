//! Offsets past 32 bits, and the shapes of real layers. None needs more than 10 GB of device memory.

use anyhow::{Context, Result, ensure};
use ferrotile::DataType::{Bf16, F16, F32, S8};
use ferrotile::{Buffer, DataType, Device, DeviceId, TensorDesc};

use super::{INPUTS, check_all, for_types, scheduled};
use crate::gemm::case::Class;
use crate::gemm::{Case, Inputs, Options, verify};
use crate::{Array, Check, Tier};

/// NaN in every float type used here.
const POISON: u8 = 0xFF;

/// The bytes that are watched beside a row.
const GUARD: usize = 256;

/// A prime, so that an offset which wraps lands on a different row.
const PERIOD: usize = 251;

pub(super) fn checks(device: DeviceId) -> Vec<Check> {
    let mut checks = vec![
        Check::new("rows_2_to_the_32_apart", Tier::Large, rows_2_to_the_32_apart),
        Check::new("tiles_past_4_gib", Tier::Large, tiles_past_4_gib),
    ];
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
    let mut problem = case.problem()?;
    let c = case.explaining(|| case.placement.run(device, &problem))?;
    let rows: Vec<_> = (0..4096).step_by(91).collect();
    let report = verify(device, &problem.with_rows(&rows), &c.pick_rows(&rows))?;
    case.explaining(|| report.ensure_within_bound())?;
    // The CPU has no schedulers.
    let others = scheduled(case).filter(|_| device.info().id != DeviceId::Cpu);
    for other in others.chain([case.class(Class::Columns)]) {
        problem.options = other.options;
        ensure!(other.placement.run(device, &problem)? == c, "the bits differ in {other}");
    }
    Ok(())
}

/// Repeats the rows of `tile`'s `a` until there are `m`, and expects its `c` repeated likewise.
fn periodic(device: &Device, tile: Case, m: usize) -> Result<()> {
    let (problem, expected, [_, n, k]) = (tile.problem()?, tile.check(device)?, tile.shape);
    let a = Spread::packed(device, &problem.inputs.a.repeated(&[m, k])?)?;
    let b = Spread::packed(device, &problem.inputs.b)?;
    let desc = TensorDesc::packed(expected.dtype, &[m, n])?;
    let (bytes, step) = (desc.storage_bytes(), expected.bytes.len());
    let mut c = Spread { buffer: device.zeros(bytes)?, desc };
    multiply(device, &tile.options, &a, &b, &mut c)?;
    let mut got = vec![0; step];
    for start in (0..bytes).step_by(step) {
        let got = &mut got[..step.min(bytes - start)];
        c.buffer.read(start, got)?;
        ensure!(expected.bytes.starts_with(got), "c is wrong in the piece from byte {start} on");
    }
    Ok(())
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
fn spread_out(device: &Device, case: Case, far: Far, stride: usize) -> Result<()> {
    let (inputs, expected) = (case.problem()?.inputs, case.check(device)?);
    let place = |array: &Array, is_far: bool| {
        Spread::new(device, array, if is_far { stride } else { 1 << 12 })
    };
    let a = place(&inputs.a, far == Far::A)?;
    let b = match far {
        Far::Depths => place(&inputs.b.transposed(), true)?,
        _ => place(&inputs.b, far == Far::B)?,
    };
    let poison = Array { bytes: vec![POISON; expected.bytes.len()], ..expected.clone() };
    for case in scheduled(case) {
        let mut c = place(&poison, far == Far::C)?;
        let options = Options { transpose_b: far != Far::Depths, ..case.options };
        multiply(device, &options, &a, &b, &mut c)
            .and_then(|()| c.ensure_holds(&expected))
            .with_context(|| format!("with the rows of {far:?} {stride} apart in {case}"))?;
    }
    Ok(())
}

fn multiply(
    device: &Device,
    options: &Options,
    a: &Spread,
    b: &Spread,
    c: &mut Spread,
) -> Result<()> {
    let [a, b] = [a, b].map(|input| input.buffer.view_as(input.desc.clone()));
    let inputs = Inputs::new(a?, b?);
    Ok(options.bind(inputs, c.buffer.view_mut_as(c.desc.clone())?).run(device)?)
}

/// A matrix in a buffer that is too large to mirror on the host.
struct Spread {
    buffer: Buffer<u8>,
    desc: TensorDesc,
}

impl Spread {
    fn packed(device: &Device, array: &Array) -> Result<Self> {
        let desc = TensorDesc::packed(array.dtype, &array.dims)?;
        Ok(Self { buffer: device.upload(&array.bytes)?, desc })
    }

    /// With a guard on both sides of each row.
    fn new(device: &Device, array: &Array, stride: usize) -> Result<Self> {
        let size = array.element_bytes();
        let desc = TensorDesc::strided(array.dtype, &array.dims, &[stride, 1])?;
        let desc = desc.with_offset(GUARD / size)?;
        let mut buffer = device.zeros(desc.storage_bytes() + GUARD)?;
        for row in 0..array.dims[0] {
            buffer.write(row * stride * size, &guarded(array.row(row)))?;
        }
        Ok(Self { buffer, desc })
    }

    fn ensure_holds(&self, array: &Array) -> Result<()> {
        for row in 0..array.dims[0] {
            let expected = guarded(array.row(row));
            let mut got = vec![0; expected.len()];
            self.buffer.read(row * self.desc.strides()[0] * array.element_bytes(), &mut got)?;
            ensure!(got == expected, "row {row} of c, or its guard, is wrong");
        }
        Ok(())
    }
}

fn guarded(row: &[u8]) -> Vec<u8> {
    [&[POISON; GUARD], row, &[POISON; GUARD]].concat()
}

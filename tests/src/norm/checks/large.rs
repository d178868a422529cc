//! Sizes past 32 bits and at the limits. None needs more than 10 GB of device memory.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ferrotile::DataType::{Bf16, F16, S8};
use ferrotile::{Buffer, DataType, Device, Tensor, TensorDesc, TensorMut};

use super::{FLOATS, MATRICES};
use crate::norm::compare::ensure_values;
use crate::norm::staged::Placement;
use crate::norm::{Arrays, Case, Problem, Role, bind};
use crate::{Array, Check, Tier};

const MAX_WIDTH: usize = 1 << 24;

/// NaN in every type used here.
const POISON: u8 = 0xFF;

/// The bytes that are watched beside a row.
const GUARD: usize = 256;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = vec![
        Check::new("rows_2_to_the_32_apart", Tier::Large, rows_far_apart),
        Check::new("more_than_2_to_the_26_rows", Tier::Large, many_rows),
        Check::new("more_than_2_to_the_32_elements", Tier::Large, many_elements),
    ];
    checks.extend(FLOATS.map(|dtype| {
        Check::new(format!("longest_row::{dtype}"), Tier::Large, move |device| {
            longest_row(device, dtype)
        })
    }));
    checks
}

fn longest_row(device: &Device, dtype: DataType) -> Result<()> {
    let layernorm = Case::layernorm(dtype, &[1, MAX_WIDTH]).stats();
    layernorm.check(device)?;
    layernorm.check_edited(device, |problem| problem.input_mut(Role::X)?.map(|x| x + 50.0))?;
    let rmsnorm = Case::rmsnorm(dtype, &[1, MAX_WIDTH - 1]).stats();
    // Equal terms round the same way each time that they are added, so their errors do not cancel.
    rmsnorm.check_repeating(device, &[(Role::X, &[1.1])])?;
    rmsnorm.add().quant(S8).check(device).map(drop)
}

/// Buffers that are too large to mirror on the host, and how the norm sees each.
struct Tensors(BTreeMap<Role, (Buffer<u8>, TensorDesc)>);

impl Tensors {
    /// Runs `problem`'s norm, which reads the roles that `is_input` accepts and writes the rest.
    fn run(
        &mut self,
        device: &Device,
        problem: &Problem,
        is_input: impl Fn(Role) -> bool,
    ) -> Result<()> {
        let mut inputs = BTreeMap::<Role, Tensor<'_>>::new();
        let mut outputs = BTreeMap::<Role, TensorMut<'_>>::new();
        for (&role, (buffer, desc)) in &mut self.0 {
            if is_input(role) {
                inputs.insert(role, buffer.view_as(desc.clone())?);
            } else {
                outputs.insert(role, buffer.view_mut_as(desc.clone())?);
            }
        }
        Ok(bind(&problem.options, inputs, outputs)?.run(device)?)
    }

    /// Starts with `problem`'s per-column inputs.
    fn columns(device: &Device, problem: &Problem) -> Result<Self> {
        let columns = problem.inputs.iter().filter(|(role, _)| !role.is_matrix());
        let upload = |(&role, array): (&Role, &Array)| {
            Ok((
                role,
                (device.upload(&array.bytes)?, TensorDesc::packed(array.dtype, &array.dims)?),
            ))
        };
        columns.map(upload).collect::<Result<_>>().map(Self)
    }
}

/// Each matrix in turn has its two rows that far apart, on the aligned path and the general one.
fn rows_far_apart(device: &Device) -> Result<()> {
    for (far, width) in MATRICES.into_iter().flat_map(|role| [(role, 1024), (role, 1001)]) {
        let case = Case::layernorm(F16, &[2, width]).add();
        let (problem, expected) = (case.problem()?, case.check(device)?);
        let outcome = two_rows(device, &problem, &expected, far);
        outcome.with_context(|| format!("in {case}, with {far}'s rows far apart"))?;
    }
    Ok(())
}

fn two_rows(device: &Device, problem: &Problem, expected: &Arrays, far: Role) -> Result<()> {
    let dims = &problem.x()?.dims;
    let stride = |role| if role == far { 1 << 32 } else { 2048 };
    let guarded = |row: &[u8]| [&[POISON; GUARD], row, &[POISON; GUARD]].concat();
    let poison = vec![POISON; 2 * dims[1]];
    let mut tensors = Tensors::columns(device, problem)?;
    for role in MATRICES {
        let desc = TensorDesc::strided(F16, dims, &[stride(role), 1])?.with_offset(GUARD / 2)?;
        let mut buffer = device.zeros(desc.storage_bytes() + GUARD)?;
        for row in 0..2 {
            let contents = problem.inputs.get(&role).map_or(&poison[..], |array| array.row(row));
            buffer.write(2 * row * stride(role), &guarded(contents))?;
        }
        tensors.0.insert(role, (buffer, desc));
    }
    tensors.run(device, problem, |role| problem.inputs.contains_key(&role))?;
    for (role, array) in expected {
        for row in 0..2 {
            let mut got = guarded(&poison);
            tensors.0[role].0.read(2 * row * stride(*role), &mut got)?;
            ensure!(got == guarded(array.row(row)), "row {row} of {role}, or its guard, is wrong");
        }
    }
    Ok(())
}

/// With a wave to each row, that is more threads than a 32-bit grid holds.
fn many_rows(device: &Device) -> Result<()> {
    let tile = Case::layernorm(F16, &[1 << 16, 3]).problem_of(|role, dtype, dims| match role {
        Role::X => Array::cycling(dtype, dims, &[1.0, 2.0, 3.0]),
        Role::Weight => Array::cycling(dtype, dims, &[1.0]),
        _ => Array::zeros(dtype, dims),
    })?;
    let expected = Placement::default().check(device, &tile)?;
    ensure_values(&expected, Role::Y, &[-1.22474, 0.0, 1.22474], 5e-4)?;
    tiled_in_place(device, &tile, &expected[&Role::Y], (1 << 26) + 1)
}

fn many_elements(device: &Device) -> Result<()> {
    // A prime number of rows, so that an offset which wraps lands on a different row.
    let tile = Case::layernorm(Bf16, &[1021, 4096]);
    tiled_in_place(device, &tile.problem()?, &tile.check(device)?[&Role::Y], (1 << 20) + 3)
}

/// Repeats `tile`'s x to `rows` rows, normalises them in place, and expects `y` repeated likewise.
/// A row that is missed keeps its input, and so needs no poison.
fn tiled_in_place(device: &Device, tile: &Problem, y: &Array, rows: usize) -> Result<()> {
    let x = tile.x()?;
    let desc = TensorDesc::packed(x.dtype, &[rows, x.dims[1]])?;
    let (bytes, step) = (desc.storage_bytes(), x.bytes.len());
    let pieces = || (0..bytes).step_by(step).map(|start| (start, step.min(bytes - start)));
    let mut buffer = device.zeros(bytes + GUARD)?;
    pieces().try_for_each(|(start, len)| buffer.write(start, &x.bytes[..len]))?;
    buffer.write(bytes, &[POISON; GUARD])?;

    let mut tensors = Tensors::columns(device, tile)?;
    tensors.0.insert(Role::X, (buffer, desc));
    tensors.run(device, tile, |role| role != Role::X)?;

    let (buffer, mut got) = (&tensors.0[&Role::X].0, vec![0; step]);
    for (start, len) in pieces() {
        buffer.read(start, &mut got[..len])?;
        let first = start / x.row(0).len();
        ensure!(got[..len] == y.bytes[..len], "a row is wrong in the piece from row {first} on");
    }
    buffer.read(bytes, &mut got[..GUARD])?;
    ensure!(got[..GUARD] == [POISON; GUARD], "a write went past the last row");
    Ok(())
}

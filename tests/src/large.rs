//! Runs a workload on buffers that are too large to mirror on the host.

use anyhow::{Result, ensure};
use ferrotile::{Device, TensorDesc};

use crate::workload::Checked;
use crate::{Array, Resident, Tensors, Workload, repeat};

/// NaN in every float type used here.
const POISON: u8 = 0xFF;

/// The bytes that are watched beside a row.
const GUARD: usize = 256;

/// Fails unless each of `cases` gives the matrices `expected` for `inputs`, with the rows of each
/// matrix `stride(tensor)` elements apart.
pub(crate) fn ensure_spread<W: Workload>(
    device: &Device,
    cases: impl IntoIterator<Item = W>,
    (inputs, expected): (&[Array], &[Array]),
    stride: impl Fn(usize) -> usize,
) -> Result<()> {
    let guarded = |row: &[u8]| [&[POISON; GUARD], row, &[POISON; GUARD]].concat();
    let spread = |(tensor, array): (usize, &Array)| {
        let (&[rows, _], size) = (&array.dims[..], array.element_bytes()) else {
            return Resident::upload(device, array);
        };
        let desc = TensorDesc::strided(array.dtype, &array.dims, &[stride(tensor), 1])?;
        let desc = desc.with_offset(GUARD / size)?;
        let mut buffer = device.zeros(desc.storage_bytes() + GUARD)?;
        let poison = vec![POISON; array.row(0).len()];
        for row in 0..rows {
            let contents = if tensor < inputs.len() { array.row(row) } else { &poison };
            buffer.write(row * stride(tensor) * size, &guarded(contents))?;
        }
        Ok(Resident { buffer, desc })
    };
    let place = |arrays: &[Array], first| (first..).zip(arrays).map(spread).collect::<Result<_>>();
    let mut tensors = Tensors { inputs: place(inputs, 0)?, outputs: Vec::new() };
    let mut check = |case: &W| {
        tensors.outputs = place(expected, inputs.len())?;
        tensors.run(device, case)?;
        for (at, (output, array)) in tensors.outputs.drain(..).zip(expected).enumerate() {
            for row in 0..array.dims[0] {
                let expected = guarded(array.row(row));
                let mut got = vec![0; expected.len()];
                output
                    .buffer
                    .read(row * output.desc.strides()[0] * array.element_bytes(), &mut got)?;
                ensure!(got == expected, "row {row} of output {at}, or its guard, is wrong");
            }
        }
        Ok(())
    };
    cases.into_iter().try_for_each(|case| case.explaining(|| check(&case)))
}

/// Repeats the first of `inputs` until it has the rows of `whole`'s one output, and fails unless
/// that repeats `expected` likewise.
pub(crate) fn ensure_periodic(
    device: &Device,
    whole: &dyn Workload,
    inputs: &[Array],
    expected: &Array,
) -> Result<()> {
    let (x, desc) = (&inputs[0], whole.outputs()?.remove(0));
    let (bytes, step) = (desc.storage_bytes(), expected.bytes.len());
    let mut tensors = Tensors::default();
    let mut buffer = if whole.overwritten(0).is_some() {
        repeat(device, &x.bytes, bytes + GUARD)?
    } else {
        let desc = TensorDesc::packed(x.dtype, &[desc.dims()[0], x.dims[1]])?;
        tensors
            .inputs
            .push(Resident { buffer: repeat(device, &x.bytes, desc.storage_bytes())?, desc });
        device.zeros(bytes + GUARD)?
    };
    buffer.write(bytes, &[POISON; GUARD])?;
    tensors.outputs.push(Resident { buffer, desc });
    for array in &inputs[1..] {
        tensors.inputs.push(Resident::upload(device, array)?);
    }
    tensors.run(device, whole)?;

    let (buffer, mut got) = (&tensors.outputs[0].buffer, vec![0; step.max(GUARD)]);
    for start in (0..bytes).step_by(step) {
        let got = &mut got[..step.min(bytes - start)];
        buffer.read(start, got)?;
        ensure!(expected.bytes.starts_with(got), "the piece from byte {start} on is wrong");
    }
    buffer.read(bytes, &mut got[..GUARD])?;
    ensure!(got[..GUARD] == [POISON; GUARD], "a write went past the last row");
    Ok(())
}

#[cfg(test)]
mod tests {
    use ferrotile::DataType::F16;
    use ferrotile::DeviceId;

    use super::*;
    use crate::{gemm, norm};

    #[test]
    fn right_results_pass_and_one_wrong_bit_fails() -> Result<()> {
        fn judge(device: &Device, tile: impl Workload + Clone, whole: impl Workload) -> Result<()> {
            let (inputs, mut expected) = (tile.inputs()?, tile.check(device)?);
            for is_right in [true, false] {
                let spread = ensure_spread(
                    device,
                    [tile.clone(), tile.clone()],
                    (&inputs, &expected),
                    |at| 300 + at,
                );
                let periodic = ensure_periodic(device, &whole, &inputs, &expected[0]);
                assert_eq!([spread.is_ok(), periodic.is_ok()], [is_right; 2], "{tile:?}");
                expected[0].bytes[40] ^= 1;
            }
            Ok(())
        }
        let device = &Device::open(DeviceId::Cpu)?;
        judge(device, gemm::Case::new(F16, [3, 8, 9]), gemm::Case::new(F16, [11, 8, 9]))?;
        let norm = |rows| norm::Case::layernorm(F16, &[rows, 8]);
        judge(device, norm(3), norm(11).in_place())
    }
}

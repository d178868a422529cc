//! Turns a cast into kernel launches.

use ferrotile_device::abi::{Place, Run, Threads};
use ferrotile_device::format::Codec;
use ferrotile_device::kernels::cast::vectors::{self, FP8, Instance, repeated};
use ferrotile_device::kernels::cast::{MAX_LEN, any};
use ferrotile_device::target::Target;

use super::{Packed, bytes};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::{DataType, Result, catalogue};

/// The general kernel works out its types once, so a thread takes up to this many pairs...
const MAX_PASSES: usize = 16;
/// ...as long as that leaves this many workgroups.
const ENOUGH_WORKGROUPS: usize = 4096;

/// Gives the whole aligned vectors to a specialised kernel, if there is one, and the elements
/// before and after them to the general one.
pub(crate) fn launches(problem: &Packed, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let class = |dtype: DataType| match (dtype.small_float(), dtype.bits()) {
        (Some(_), 8) => FP8,
        _ => dtype,
    };
    let instance = Instance::new(class(problem.x.dtype), class(problem.y.dtype));
    let kernel = catalogue::kernel(vectors::INSTANCES, instance).ok();
    let (head, body) = kernel.and_then(|_| whole_vectors(problem, instance)).unwrap_or((0, 0));
    let tail = head + body;
    for (kernel, range) in [(None, 0..head), (kernel, head..tail), (None, tail..problem.len)] {
        let (threads, span) = if kernel.is_some() {
            (Run::THREADS, instance.span())
        } else {
            (any::WORKGROUP, any::SPAN)
        };
        let most =
            (gpu.largest_grid(threads, u64::MAX)[0] * u64::from(span)).min(MAX_LEN.into()) as usize;
        for start in range.clone().step_by(most) {
            let part = problem.part(start, most.min(range.end - start));
            visit(&match kernel {
                Some(kernel) => in_vectors(&part, kernel, span, gpu.target),
                None => in_pairs(&part)?,
            })?;
        }
    }
    Ok(())
}

/// The first element at which both tensors are aligned, and the elements in whole vectors from it.
fn whole_vectors(problem: &Packed, instance: Instance) -> Option<(usize, usize)> {
    let vector = instance.vector_len() as usize;
    let is_aligned = |operand: Operand, at| {
        (operand.address() + bytes(operand, at) as u64)
            .is_multiple_of(bytes(operand, vector) as u64)
    };
    let head = (0..vector).find(|&at| is_aligned(problem.x, at) && is_aligned(problem.y, at))?;
    let body = problem.len.checked_sub(head)? / vector * vector;
    (body > 0).then_some((head, body))
}

fn in_vectors(
    &Packed { x, y, len, first_index, conversion }: &Packed,
    kernel: Kernel,
    span: u32,
    target: Target,
) -> Launch {
    let (headroom, len) = (headroom(x.dtype, y.dtype, target), len as u32);
    let [x, y] = [x, y].map(|tensor| Place { start: Some(tensor), steps: [0; 2] });
    let args = vectors::Args { x, y, first_index, conversion, headroom };
    Launch::new(kernel, [len.div_ceil(span), 1], Run::THREADS, 0, (args, Run { len }))
}

fn in_pairs(&Packed { x, y, len, first_index, conversion }: &Packed) -> Result<Launch> {
    let passes = (len / any::SPAN as usize / ENOUGH_WORKGROUPS).clamp(1, MAX_PASSES);
    let (len, span) = (len as u32, any::SPAN * passes as u32);
    let args = any::Args { x: Some(x), y: Some(y), first_index, conversion, len, span };
    let kernel = catalogue::kernel(any::INSTANCES, any::Instance)?;
    Ok(Launch::new(kernel, [len.div_ceil(span), 1], any::WORKGROUP, 0, (args, Threads {})))
}

/// From the largest code of `from` that `target` converts to `to` without overflow, up to the
/// largest magnitude.
fn headroom(from: DataType, to: DataType, target: Target) -> u32 {
    // An fp8 type has only the codes that it shares with the hardware's form of it.
    let reach = |dtype: DataType| {
        let twin =
            target.spec().native_fp8.into_iter().find(|twin| twin.digits() == dtype.digits());
        match dtype.small_float().zip(twin.and_then(DataType::small_float)) {
            Some((own, twin)) => own.decode(own.max_code().min(twin.max_code()) as u8),
            None => dtype.max_f32(),
        }
    };
    let (limit, codec) = (reach(from).min(reach(to)), Codec::of(from));
    let nearest = codec.encode(limit, true, None) as u32;
    let largest = nearest - u32::from(codec.decode(nearest) > limit);
    repeated((1 << (from.bits() - 1)) - 1 - largest, from)
}

#[cfg(test)]
mod tests {
    use ferrotile_device::format::Conversion;

    use super::*;
    use crate::runtime::launch::Arg;

    /// Each launch's kernel, offsets into x and y, first index and length.
    fn split(
        types: [DataType; 2],
        offsets: [u64; 2],
        len: usize,
        limit: u32,
    ) -> Vec<(&'static str, [u64; 4])> {
        let [x, y] = [0, 1].map(|side| Operand {
            name: "",
            dtype: types[side],
            base: 256,
            offset: offsets[side],
        });
        let [from, to] = types.map(Codec::of);
        let conversion = Conversion { from, to, saturate: true, noise: None };
        let gpu = Gpu {
            target: Target::Gfx942,
            max_workgroups: [limit; 3],
            max_threads: [u32::MAX.into(); 3],
            max_total_threads: u32::MAX.into(),
            compute_units: 304,
        };
        let mut seen = Vec::new();
        launches(&Packed { x, y, len, first_index: 0, conversion }, &gpu, &mut |launch| {
            let ([Arg::Tensor(x), Arg::Tensor(y), Arg::U64(index), .., Arg::U32(len), _, _]
            | [
                Arg::Tensor(x),
                _,
                _,
                Arg::Tensor(y),
                _,
                _,
                Arg::U64(index),
                ..,
                Arg::U32(len),
                _,
            ]) = launch.args[..]
            else {
                panic!("{launch:?}")
            };
            assert!(launch.grid[0] <= limit);
            seen.push((launch.kernel.name(), [x.offset, y.offset, index, len.into()]));
            Ok(())
        })
        .unwrap();
        seen
    }

    #[test]
    fn the_aligned_middle_is_cast_as_vectors() {
        let types = [DataType::Bf16, DataType::F8E5M2];
        assert_eq!(
            split(types, [6, 3], 100, 9),
            [
                ("cast_any", [6, 3, 0, 5]),
                ("cast_bf16_fp8", [16, 8, 5, 88]),
                ("cast_any", [192, 96, 93, 7])
            ]
        );
        assert_eq!(split(types, [2, 0], 100, 9), [("cast_any", [2, 0, 0, 100])]);
        assert_eq!(split(types, [0, 0], 0, 9), []);
    }

    #[test]
    fn launches_are_split_at_the_limits() {
        let types = [DataType::S4, DataType::F32];
        assert_eq!(
            split(types, [0, 0], 1025, 2),
            [("cast_any", [0, 0, 0, 1024]), ("cast_any", [512, 4096, 1024, 1])]
        );
        let last = split(types, [0, 0], (1 << 32) + 3, u32::MAX).pop();
        assert_eq!(last, Some(("cast_any", [1 << 31, 1 << 34, 1 << 32, 3])));
    }
}

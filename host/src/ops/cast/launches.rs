//! Turns a cast into kernel launches.

use ferrotile_device::cast::{Args, FP8, Instance, MAX_LEN, WORKGROUP, repeated};
use ferrotile_device::catalogue::Operation;
use ferrotile_device::format::Codec;
use ferrotile_device::target::Target;

use super::{Packed, bytes};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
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
    let vectors = Instance::Vectors(class(problem.x.dtype), class(problem.y.dtype));
    let is_shipped = catalogue::has(Operation::cast(vectors));
    let (head, body) =
        is_shipped.then(|| whole_vectors(problem, vectors)).flatten().unwrap_or((0, 0));
    let tail = head + body;
    for (instance, range) in
        [(Instance::Any, 0..head), (vectors, head..tail), (Instance::Any, tail..problem.len)]
    {
        let most = most_elements(instance, gpu);
        for start in range.clone().step_by(most) {
            visit(&launch(
                &problem.part(start, most.min(range.end - start)),
                instance,
                gpu.target,
            )?)?;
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

fn most_elements(instance: Instance, gpu: &Gpu) -> usize {
    let [workgroups, _] = gpu.largest_grid(WORKGROUP, u64::MAX);
    (workgroups * u64::from(instance.span())).min(MAX_LEN.into()) as usize
}

fn launch(part: &Packed, instance: Instance, target: Target) -> Result<Launch> {
    let conversion = part.conversion;
    let (passes, headroom) = match instance {
        Instance::Any => {
            ((part.len / instance.span() as usize / ENOUGH_WORKGROUPS).clamp(1, MAX_PASSES), 0)
        }
        Instance::Vectors(..) => (1, headroom(part.x.dtype, part.y.dtype, target)),
    };
    let args = Args {
        x: Some(part.x),
        y: Some(part.y),
        first_index: part.first_index,
        key: conversion.noise.map_or(0, |noise| noise.key),
        len: part.len as u32,
        from: conversion.from.to_word(),
        to: conversion.to.to_word(),
        saturate: conversion.saturate.into(),
        stochastic: conversion.noise.is_some().into(),
        headroom,
        span: instance.span() * passes as u32,
    };
    let kernel = catalogue::kernel(Operation::cast(instance))?;
    Ok(Launch::new(kernel, [args.len.div_ceil(args.span), 1], WORKGROUP, 0, args.values()))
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
            let [Arg::Tensor(x), Arg::Tensor(y), Arg::U64(index), _, Arg::U32(len), ..] =
                launch.args[..]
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

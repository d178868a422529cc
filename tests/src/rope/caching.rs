//! Rotations that fill a KV cache: their workload, and their checks.

use ferrotile::{Recorder, Rope};

use super::Rotated;
use super::checks::{drawn, forms};
use crate::prelude::*;
use crate::{Resident, Tensors};

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: forms = every_form, slots_outside_the_cache, ends_of_the_shapes, replayed, errors;
        Standard: many_tokens, property;
        Large: past_4_gib;
    }
}

/// The inputs that follow the rotation's.
const V: usize = 0;
const SLOTS: usize = 1;
const CACHES: usize = 2;

/// A rotation that also has v, the slots, and two caches which it overwrites. v and the caches have any bits.
#[derive(Clone, Debug)]
struct Cached {
    rotated: Rotated,
    /// The pages, and the slots in each.
    pages: [usize; 2],
    /// The type of the slots.
    index: DataType,
}

impl Cached {
    /// With a few more slots than tokens.
    fn new(rotated: Rotated, page_size: usize, index: DataType) -> Self {
        let tokens = rotated.tokens.iter().product::<usize>();
        Self { rotated, pages: [tokens / page_size + 2, page_size], index }
    }

    /// The number of its first input after the rotation's.
    fn first(&self) -> usize {
        let Rotated { position_words, weights, .. } = self.rotated;
        4 + usize::from(position_words > 0) + weights.iter().flatten().count()
    }

    fn cache_dims(&self) -> [usize; 4] {
        [self.pages[0], self.pages[1], self.rotated.heads[1], self.rotated.width]
    }

    /// The first of `values` as slots.
    fn slots(&self, values: impl IntoIterator<Item = i64>) -> Array {
        let (dims, size) = (self.rotated.tokens.clone(), self.index.bits() as usize / 8);
        let values = values.into_iter().take(dims.iter().product());
        let bytes = values.flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect();
        Array { dtype: self.index, dims, bytes }
    }
}

impl Workload for Cached {
    fn inputs(&self) -> Result<Vec<Array>> {
        let (mut inputs, dtype) = (self.rotated.inputs()?, self.rotated.dtype);
        let mut slots = Vec::from_iter(0..(self.pages[0] * self.pages[1]) as i64);
        fastrand::Rng::with_seed(0).shuffle(&mut slots);
        // The second token is padding, and so is any that finds the cache full.
        slots.insert(slots.len().min(1), -1);
        let slots = slots.into_iter().chain(std::iter::repeat(-1));
        inputs.extend([Array::noise(dtype, &self.rotated.dims(1), 5)?, self.slots(slots)]);
        for seed in [6, 7] {
            inputs.push(Array::noise(dtype, &self.cache_dims(), seed)?);
        }
        Ok(inputs)
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let cache = TensorDesc::packed(self.rotated.dtype, &self.cache_dims())?;
        Ok([self.rotated.outputs()?, vec![cache; 2]].concat())
    }

    fn overwritten(&self, output: usize) -> Option<usize> {
        Some(self.first() + CACHES + output.checked_sub(2)?)
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let [v, slots] = [V, SLOTS].map(|at| on.inputs[self.first() + at].clone());
        let rope = self.rotated.rope(&mut on);
        Ok(rope.caches(v, on.output(), on.output(), slots).plan(device)?)
    }

    /// q and k have the bits of the plain rotation, and only the tokens' slots have changed.
    fn verify(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (plain, own) = inputs.split_at(self.first());
        let mut expected = self.rotated.check_inputs(device, plain)?;
        let size = self.rotated.heads[1] * self.rotated.width * own[V].element_bytes();
        for (from, before) in [expected[1].clone(), own[V].clone()].iter().zip(&own[CACHES..]) {
            let mut cache = before.clone();
            for (token, bytes) in own[SLOTS].bytes.chunks(own[SLOTS].element_bytes()).enumerate() {
                let slot = bytes.iter().rev().fold(0, |all, &byte| all << 8 | usize::from(byte));
                if slot < self.pages[0] * self.pages[1] {
                    cache.bytes[slot * size..][..size]
                        .copy_from_slice(&from.bytes[token * size..][..size]);
                }
            }
            expected.push(cache);
        }
        ensure!(expected.iter().zip(outputs).all(|(a, b)| a.bytes == b.bytes), "some bits differ");
        Ok(())
    }
}

fn every_form(device: &Device) -> Result<()> {
    for case in FLOATS.into_iter().flat_map(forms).map(|rotated| Cached::new(rotated, 3, S32)) {
        case.check(device)?;
        let is_cpu = device.info().id == DeviceId::Cpu;
        ensure!(is_cpu || case.launches(device)?.len() == 1, "{case:?} takes several launches");
    }
    Ok(())
}

/// Only slot 5 and the last change. The caches have no margin, so a device that checks addresses catches more.
fn slots_outside_the_cache(device: &Device) -> Result<()> {
    let flush = Layout { flush: true, flush_start: true, ..Layout::default() };
    for (rotated, index) in forms(F16).flat_map(|case| [(case.clone(), S32), (case, S64)]) {
        let case = Cached { rotated, pages: [2, 4], index };
        let far = if index == S32 { i32::MIN.into() } else { (1 << 32) + 1 };
        let mut inputs = case.inputs()?;
        inputs[case.first() + SLOTS] = case.slots([5, -1, 8, i32::MAX.into(), far, 7]);
        case.check_on(device, &inputs, &[flush], &mut Launched::default())?;
    }
    Ok(())
}

fn ends_of_the_shapes(device: &Device) -> Result<()> {
    let shapes = [
        (&[][..], [1, 1], 2, [1, 1]),
        (&[0], [2, 2], 8, [1, 2]),
        (&[2], [2, 2], 16, [0, 4]),
        (&[2], [2, 2], 16, [4, 0]),
        (&[3], [0, 70], 128, [3, 1]),
        (&[3], [3, 0], 128, [1, 3]),
        (&[3], [2, 1], 4096, [1, 3]),
    ];
    let cases = shapes.map(|(tokens, heads, width, pages)| Cached {
        rotated: Rotated::new(Bf16, tokens, heads, width).normed(),
        pages,
        index: S64,
    });
    check_all(device, cases)
}

/// One recording serves any slots.
fn replayed(device: &Device) -> Result<()> {
    let case = Cached::new(Rotated::new(Bf16, &[4], [4, 2], 64), 4, S64);
    let (mut inputs, first) = (case.inputs()?, case.first());
    let mut tensors = Tensors::packed(device, &case, &inputs[..first + CACHES])?;
    let mut recorder = Recorder::new(device);
    recorder.add(tensors.plan(device, &case)?)?;
    let mut recording = recorder.finish()?;
    for step in 0..3 {
        inputs.splice(first + CACHES.., tensors.read()?.split_off(2));
        inputs[first + SLOTS] = case.slots([step, -1, 4 + step, 11 - step]);
        tensors.inputs[first + SLOTS].buffer.write(0, &inputs[first + SLOTS].bytes)?;
        recording.replay()?;
        case.verify(device, &inputs, &tensors.read()?)?;
    }
    Ok(())
}

fn errors(device: &Device) -> Result<()> {
    let case = Cached::new(Rotated::new(F16, &[2, 3], [2, 1], 16), 4, S32);
    for (at, dtype, dims, cause) in [
        (V, F16, &[2, 3, 2, 16][..], "v has shape [2, 3, 2, 16], but k has shape"),
        (V, Bf16, &[2, 3, 1, 16], "v is bf16, but k is f16"),
        (SLOTS, F32, &[2, 3], "slots is f32, but must be s32 or s64"),
        (SLOTS, S32, &[3], "slots has shape [3], but the tokens have [2, 3]"),
        (CACHES, F16, &[12, 1, 16], "but must be [pages, page size, 1, 16]"),
        (CACHES, F16, &[3, 4, 2, 16], "but must be [pages, page size, 1, 16]"),
        (CACHES, F32, &[3, 4, 1, 16], "k_cache is f32, but k is f16"),
        (CACHES + 1, F16, &[4, 3, 1, 16], "v_cache has shape [4, 3, 1, 16], but k_cache has"),
    ] {
        let given = [(case.first() + at, Array::zeros(dtype, dims)?)];
        ensure_refused(case.check_with(device, given), cause)?;
    }
    let mut tensors = case.staged(device)?;
    let mut on = tensors.views()?;
    let [q, _, cos, sin, _, v, slots] = std::array::from_fn(|_| on.input());
    let [q_out, _, k_cache, v_cache] = std::array::from_fn(|_| on.output());
    let keyless = Rope::new(q, q_out, cos, sin).caches(v, k_cache, v_cache, slots);
    ensure_refused(keyless.run(device), "caches are given, but k is not")
}

/// Enough for each thread of the largest GPU to take two heads, and odd counts, so that some have one.
fn many_tokens(device: &Device) -> Result<()> {
    let plain = Rotated::new(Bf16, &[3, 1049], [21, 5], 64);
    let interleaved = Rotated { interleaved: true, heads: [12, 1], ..plain.clone() };
    check_all(device, [Cached::new(plain.normed(), 16, S64), Cached::new(interleaved, 7, S32)])
}

fn property(device: &Device) -> Result<()> {
    (0..100).try_for_each(|seed| {
        let mut draw = Draw::new(seed);
        let case = Cached::new(drawn(&mut draw), draw.pick(&[1, 3, 16]), draw.pick(&[S32, S64]));
        case.check_layouts(device, &draw.layouts(13))
    })
}

/// Each cache's pages, slots and heads in turn are that far apart, on the aligned path and the general one.
fn past_4_gib(device: &Device) -> Result<()> {
    let caches = [(2, 64), (3, 64), (2, 46), (3, 46)];
    for (far, (side, width)) in (0..3).flat_map(|far| caches.map(|cache| (far, cache))) {
        let rotated = Rotated::new(F16, &[4], [2, 2], width);
        let case = Cached { rotated, pages: [2, 2], index: S32 };
        let mut inputs = case.inputs()?;
        inputs[case.first() + SLOTS] = case.slots([2, 1, 3, 0]);
        let expected = case.check_inputs(device, &inputs)?;

        let mut strides = [4 * width, 2 * width, width, 1];
        strides[far] += 1 << 31;
        let desc = TensorDesc::strided(F16, &case.cache_dims(), &strides)?;
        let mut tensors = Tensors::packed(device, &case, &inputs[..case.first() + CACHES])?;
        tensors.outputs[side] = Resident::zeros(device, &desc)?;
        tensors.run(device, &case)?;
        for (row, expected) in expected[side].bytes.chunks(2 * width).enumerate() {
            let start = row / 4 * strides[0] + row / 2 % 2 * strides[1] + row % 2 * strides[2];
            let mut got = vec![0; expected.len()];
            tensors.outputs[side].buffer.read(2 * start, &mut got)?;
            ensure!(got == expected, "row {row} is wrong with strides {strides:?}, in {case:?}");
        }
    }
    Ok(())
}

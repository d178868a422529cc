//! What the suite for all devices cannot choose: the instruction set, and streaming.

use super::Task;
use crate::cpu::simd::Isa;
use crate::ops::norm::Problem;
use crate::{DataType, Device, DeviceId, Norm, Tensor, TensorDesc, TensorMut, bf16, f16};

const ROWS: usize = 11;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// Values within `scale` of `centre`.
    fn data(&mut self, dtype: DataType, dims: &[usize], centre: f32, scale: f32) -> Data {
        let mut data = Data::zeros(dtype, dims, 0);
        let bytes = bytemuck::cast_slice_mut::<f32, u8>(&mut data.words);
        for element in bytes.chunks_exact_mut(dtype.bits() as usize / 8) {
            let value = centre + scale * (self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0);
            match dtype {
                DataType::F16 => element.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
                DataType::Bf16 => element.copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
                _ => element.copy_from_slice(&value.to_ne_bytes()),
            }
        }
        data
    }
}

struct Data {
    words: Vec<f32>,
    skipped: usize,
    desc: TensorDesc,
}

impl Data {
    /// A tensor that starts `skipped` words into its allocation.
    fn zeros(dtype: DataType, dims: &[usize], skipped: usize) -> Self {
        let desc = TensorDesc::packed(dtype, dims).unwrap();
        Self { words: vec![0.0; skipped + desc.storage_bytes().div_ceil(4)], skipped, desc }
    }

    fn view(&self) -> Tensor<'_> {
        Tensor::from_slice_as(&self.words[self.skipped..], self.desc.clone()).unwrap()
    }

    fn view_mut(&mut self) -> TensorMut<'_> {
        TensorMut::from_slice_as(&mut self.words[self.skipped..], self.desc.clone()).unwrap()
    }

    fn bits(&self) -> Vec<u32> {
        self.words[self.skipped..].iter().map(|word| word.to_bits()).collect()
    }
}

fn run(norm: &Norm<'_>, isa: Isa, streaming: bool) {
    let problem = Problem::new(norm, &Device::open(DeviceId::Cpu).unwrap()).unwrap();
    // SAFETY: `norm` borrows the tensors.
    unsafe { isa.run(Task { problem: &problem, rows: 0..problem.rows.count(), streaming }) };
}

/// Every output of the norm that `seed` draws.
fn outputs(seed: u64, isa: Isa, streaming: bool, skipped: usize) -> [Vec<u32>; 5] {
    use DataType::{Bf16, F8E4M3, F8E5M2Fnuz, F16, F32, S8};

    let random = &mut Random(seed);
    let width = random.pick(&[1, 31, 32, 100, 1024, 1055, 3072, 5003, 8300]);
    let (dtype, fused) = (random.pick(&[F32, F16, Bf16]), random.one_in(2));
    let y_type = if fused { random.pick(&[dtype, dtype, S8, F8E4M3, F8E5M2Fnuz]) } else { dtype };
    let other = if fused { random.pick(&[dtype, F32]) } else { dtype };
    let (group, centre) = (random.pick(&[32, 128, width]), random.pick(&[0.0, 300.0]));
    // The smallest weights make subnormal outputs.
    let weight_scale = random.pick(&[1.0, 1.0, 1e-5, 1e-38]);

    let x = random.data(dtype, &[ROWS, width], centre, 4.0);
    let residual = random.data(other, &[ROWS, width], 0.0, 1.0);
    let weight = random.data(other, &[width], 0.0, weight_scale);
    let column = random.data(other, &[width], 0.0, 1.0);
    let mut y = Data::zeros(y_type, &[ROWS, width], skipped);
    let mut sum = Data::zeros(other, &[ROWS, width], skipped);
    let mut scale = Data::zeros(F32, &[ROWS, width.div_ceil(group)], 0);
    let [mut mean, mut inv_std] = [(); 2].map(|()| Data::zeros(F32, &[ROWS], 0));

    let mut norm = Norm::new(x.view(), y.view_mut())
        .weight(weight.view())
        .mean_out(mean.view_mut())
        .inv_std_out(inv_std.view_mut())
        .rms(random.one_in(3))
        .welford(!random.one_in(4));
    if random.one_in(2) {
        norm = norm.bias(column.view());
    }
    if fused {
        norm = (norm.x_bias(column.view()).smooth_scale(column.view()))
            .residual(residual.view())
            .residual_out(sum.view_mut())
            .round_residual(random.one_in(2))
            .round_before_weight(random.one_in(2));
    }
    if y_type != dtype {
        norm = norm.scale_out(scale.view_mut());
        if group != width {
            norm = norm.quant_group(group);
        }
    }
    run(&norm, isa, streaming);
    [y, sum, scale, mean, inv_std].map(|data| data.bits())
}

#[test]
fn bits_depend_on_neither_instruction_set_nor_streaming_nor_alignment() {
    for seed in 0..120 {
        let expected = outputs(seed, Isa::PORTABLE, false, 0);
        for isa in Isa::available() {
            for streaming in [false, true] {
                let actual = outputs(seed, isa, streaming, seed as usize % 17);
                assert!(actual == expected, "seed {seed}, {isa:?}, streaming: {streaming}");
            }
        }
    }
}

#[test]
fn every_instruction_set_narrows_special_values_as_half_does() {
    let special = [0x7FFF_FFFF, 0xFFFF_FFFF, 0x7F80_0001, 0x7F80_0000, 0x7F7F_FFFF, 0x477F_F000];
    let ties = [0x3F80_8000, 0x3F81_8000, 0x3F80_1000, 0x3F80_3000, 0x0001_8000, 0x3300_0000];
    let weight: Vec<f32> = special.iter().chain(&ties).map(|&bits| f32::from_bits(bits)).collect();

    fn check<T: crate::Element + Into<f32>>(weight: &[f32], narrow: fn(f32) -> T) {
        let dims = [weight.len()];
        for isa in Isa::available() {
            let mut y = vec![narrow(1.0); weight.len()];
            let norm = Norm::in_place(TensorMut::from_slice(&mut y, &dims).unwrap());
            let weights = Tensor::from_slice(weight, &dims).unwrap();
            run(&norm.rms(true).eps(0.0).weight(weights), isa, false);
            for (y, &weight) in y.into_iter().zip(weight) {
                let (actual, expected): (f32, f32) = (y.into(), narrow(weight).into());
                let same = actual == expected || (actual.is_nan() && expected.is_nan());
                assert!(same, "{isa:?} narrows {weight:e} to {actual:e}, not {expected:e}");
            }
        }
    }
    check(&weight, f16::from_f32);
    check(&weight, bf16::from_f32);
}

#[test]
fn a_pivot_that_suited_one_block_does_not_spoil_the_next() {
    for levels in [[1e9, 0.0, 5.0], [0.0, -300.0, -300.5], [40000.0, 40000.0, 40002.0f32]] {
        let random = &mut Random(1);
        let noise = random.data(DataType::F32, &[3000], 0.0, 1.0).words;
        let mut x: Vec<f32> = (0..3000).map(|at| levels[at / 1024] + noise[at]).collect();
        let mean = x.iter().map(|&x| f64::from(x)).sum::<f64>() / 3000.0;
        let variance = x.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum::<f64>() / 3000.0;
        let exact: Vec<f64> = x.iter().map(|&x| (f64::from(x) - mean) / variance.sqrt()).collect();
        let norm = Norm::in_place(TensorMut::from_slice(&mut x, &[3000]).unwrap());
        run(&norm.eps(0.0), Isa::best(), false);
        for (y, exact) in x.into_iter().zip(exact) {
            let bound = (1.0 + exact.abs() + mean.abs() / variance.sqrt()) / f64::from(1 << 19);
            assert!((f64::from(y) - exact).abs() <= bound, "{levels:?}: {y}, not {exact}");
        }
    }
}

#[test]
fn every_pivot_finds_the_mean_of_a_constant_row_exactly() {
    for value in [1e-44, 3.3e-30, 1.7e-22, 0.1, -40000.7, 7.7e17, -1.3e19] {
        for width in [3, 1000, 5003] {
            let (mut x, mut mean) = (vec![value; width], [0.0f32]);
            Norm::in_place(TensorMut::from_slice(&mut x, &[1, width]).unwrap())
                .mean_out(TensorMut::from_slice(&mut mean, &[1]).unwrap())
                .run(&Device::open(DeviceId::Cpu).unwrap())
                .unwrap();
            assert_eq!(mean, [value], "width {width}");
            assert!(x.iter().all(|&y| y == 0.0), "{width} times {value:e} gives {:e}", x[0]);
        }
    }
}

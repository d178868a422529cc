//! Operation descriptors and overlaps, on views that are never read.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use super::{MAX_ROLES, Operation, Problem, Role, Words, Work, overlap};
use crate::DataType::{F16, F32};
use crate::runtime::tensor::Storage;
use crate::types::desc::tests::{model, random};
use crate::{
    Cast, Device, DeviceId, Gemm, GemmPipelineScheduler, Norm, Result, Tensor, TensorDesc,
    TensorMut,
};

fn storage(address: u64) -> Storage<'static> {
    Storage { address, bytes: usize::MAX, owner: None, allocation: None }
}

fn overlaps(a: &Tensor<'_>, b: &Tensor<'_>) -> bool {
    overlap::check(&[Role::input("a", a), Role::output("b", b)]).is_err()
}

#[test]
fn overlap_is_exact_for_small_layouts() {
    let halves = |tensor: &Tensor<'_>| -> BTreeSet<usize> {
        let (start, size) = (2 * tensor.base() as usize, tensor.desc().dtype().bits() as usize / 4);
        let places = model(tensor.desc()).into_iter().map(|(_, place)| start + place * size);
        places.flat_map(|first| first..first + size).collect()
    };
    let (mut rng, mut seen) = (Rng::with_seed(3), [0; 2]);
    for _ in 0..10_000 {
        let [a, b] = [(); 2]
            .map(|()| Tensor::new(storage(4 * rng.u64(..8)), random(&mut rng, 3, 40)).unwrap());
        let expected = !halves(&a).is_disjoint(&halves(&b));
        assert_eq!(overlaps(&a, &b), expected, "{a:?} and {b:?}");
        seen[usize::from(expected)] += 1;
    }
    assert!(seen.iter().all(|&count| count > 1000), "{seen:?}");
}

#[test]
fn large_interleaved_views_are_told_apart() {
    const ROWS: usize = 1 << 24;
    let view = |dims: &[usize], strides: &[usize], offset| {
        let desc = TensorDesc::strided(F16, dims, strides).unwrap().with_offset(offset).unwrap();
        Tensor::new(storage(256), desc).unwrap()
    };
    let q = view(&[4, ROWS, 32, 128], &[ROWS * 6144, 6144, 128, 1], 0);
    let k = |offset| view(&[4, 8, ROWS, 128], &[ROWS * 6144, 128, 6144, 1], offset);
    assert_eq!([4095, 4096, 5120, 5121].map(|at| overlaps(&q, &k(at))), [true, false, false, true]);
    let even = view(&[ROWS, 4096], &[10_000, 2], 0);
    assert!(!overlaps(&even, &view(&[ROWS, 1000], &[9_000, 6], 1)));
    assert!(!overlaps(&even, &view(&[ROWS, 0], &[1, 1], 0)));
}

fn input(address: u64, dims: &[usize]) -> Tensor<'static> {
    Tensor::new(storage(address), TensorDesc::packed(F32, dims).unwrap()).unwrap()
}

fn output(address: u64, dims: &[usize]) -> TensorMut<'static> {
    TensorMut::new(storage(address), TensorDesc::packed(F32, dims).unwrap()).unwrap()
}

fn norm() -> Norm<'static> {
    Norm::new(input(0, &[4]), output(16, &[4]))
}

#[test]
fn every_option_and_tensor_is_in_the_descriptor() {
    let (read, written) = (|| input(0, &[4]), || output(0, &[4]));
    let norms = [
        norm(),
        Norm::new(input(0, &[1, 4]), written()),
        Norm::new(read(), output(0, &[1, 4])),
        norm().axes(2),
        norm().rms(true),
        norm().eps(1.0),
        norm().weight_offset(1.0),
        norm().round_residual(true),
        norm().round_before_weight(true),
        norm().welford(false),
        norm().two_pass(true),
        norm().fast_div(false),
        norm().quant_group(0),
        norm().quant_group(32),
        norm().quant_max(0.0),
        norm().quant_max(1.0),
        norm().weight(read()),
        norm().bias(read()),
        norm().x_bias(read()),
        norm().residual(read()),
        norm().smooth_scale(read()),
        norm().static_scale(read()),
        norm().residual_out(written()),
        norm().scale_out(written()),
        norm().mean_out(written()),
        norm().inv_std_out(written()),
    ];
    let cast = || Cast::new(read(), written());
    let seeded = |seed| cast().stochastic(seed);
    let casts = [cast(), cast().saturate(false), seeded(0), seeded(1), seeded(0).first_index(1)];
    let gemm = || Gemm::new(read(), read(), written());
    let gemms = [
        gemm(),
        gemm().transpose_b(false),
        gemm().fast_accum(true),
        gemm().scheduler(GemmPipelineScheduler::Default),
        gemm().scheduler(GemmPipelineScheduler::Interwave),
        gemm().bias(read()),
        gemm().a_scale(read()),
        gemm().b_scale(read()),
        gemm().a_block_scale(read()),
        gemm().b_block_scale(read()),
        gemm().residual(read()),
        gemm().group_ends(read()),
    ];
    let mut descs: HashSet<_> = norms.iter().map(Norm::desc).collect();
    descs.extend(casts.iter().map(Cast::desc).chain(gemms.iter().map(Gemm::desc)));
    assert_eq!(descs.len(), norms.len() + casts.len() + gemms.len());
}

#[test]
fn addresses_and_the_forms_of_nan_and_zero_are_not() {
    let other_nan = f32::from_bits(0xFFC0_1234);
    for (a, b) in [
        (norm(), Norm::new(input(64, &[4]), output(4, &[4]))),
        (norm().eps(f32::NAN), norm().eps(other_nan)),
        (norm().eps(0.0), norm().eps(-0.0)),
        (norm().weight_offset(f32::NAN), norm().weight_offset(other_nan)),
        (norm(), norm().weight_offset(-0.0)),
        (norm().quant_max(f32::NAN), norm().quant_max(other_nan)),
    ] {
        assert_eq!(HashSet::from([a.desc(), b.desc()]).len(), 1, "{a:?} and {b:?}");
    }
}

#[test]
fn the_longest_descriptor_fits() {
    let desc = TensorDesc::tagged(F32, &[2; 8], "ABCDEFgh2a2b2c2d2e2f").unwrap();
    let read = || Tensor::new(storage(0), desc.clone()).unwrap();
    let written = || TensorMut::new(storage(0), desc.clone()).unwrap();
    let norm = Norm::new(read(), written()).residual_in_place(written());
    let norm = norm.weight(read()).bias(read()).x_bias(read()).smooth_scale(read());
    let norm = norm.static_scale(read()).scale_out(written()).mean_out(written());
    assert_ne!(norm.desc(), norm.inv_std_out(written()).desc());
}

#[test]
#[should_panic = "too many roles"]
fn a_role_past_the_last_is_not_skipped() {
    struct Crowded;
    impl Operation for Crowded {
        const NAME: [u8; 4] = *b"test";

        fn roles(&self) -> impl AsRef<[Role<'_>]> {
            [Role::input("x", None); MAX_ROLES + 1]
        }

        fn options(&self, _: &mut Words) {}

        fn validate(&self, _: &Device) -> Result<Box<dyn Problem>> {
            unreachable!()
        }
    }
    let _ = Work::new(&Device::open(DeviceId::Cpu).unwrap(), &Crowded);
}

//! Plants each kind of wrong answer in right outputs, to show that the checker catches it.

use ferrotile::{DataType, Device, DeviceId};

use super::*;
use crate::Array;
use crate::norm::Case;
use crate::norm::staged::Placement;

const WIDTH: usize = 300;
const LAST: usize = 4 * WIDTH - 1;

fn case(dtype: DataType) -> Case {
    Case::layernorm(dtype, &[4, WIDTH]).add().stats()
}

fn solve(problem: &Problem) -> Arrays {
    Placement::default().check(&Device::open(DeviceId::Cpu).unwrap(), problem).unwrap()
}

/// The checker's complaint once element `at` of `role` has gone through `spoil`.
fn complaint(problem: &Problem, role: Role, at: usize, spoil: impl Fn(f64) -> f64) -> String {
    let mut outputs = solve(problem);
    let array = outputs.get_mut(&role).unwrap();
    array.set(at, &[spoil(array.values().unwrap()[at])]).unwrap();
    verify(problem, &outputs).unwrap().ensure_within_bound().unwrap_err().to_string()
}

#[test]
fn a_wrong_value_in_the_last_place_of_any_output_is_named() {
    let problem = case(DataType::F32).problem().unwrap();
    for (role, at, place) in [
        (Role::Y, LAST, "y[3, 299]"),
        (Role::ResidualOut, LAST, "residual_out[3, 299]"),
        (Role::Mean, 3, "mean[3]"),
        (Role::InvStd, 3, "inv_std[3]"),
    ] {
        for error in [3e-5, -3e-5, f64::NAN, f64::INFINITY] {
            assert!(complaint(&problem, role, at, |value| value + error).starts_with(place));
        }
    }
}

#[test]
fn truncation_is_caught() {
    let problem = Case::layernorm(DataType::Bf16, &[4, WIDTH]).problem().unwrap();
    let mut wide = problem.clone();
    for array in wide.inputs.values_mut() {
        *array = Array::cycling(DataType::F32, &array.dims, &array.values().unwrap()).unwrap();
    }
    let mut outputs = solve(&problem);
    verify(&problem, &outputs).unwrap().ensure_well_rounded().unwrap();
    let unrounded = &solve(&wide)[&Role::Y].bytes;
    let upper_halves = unrounded.chunks(4).flat_map(|float| [float[2], float[3]]);
    outputs.get_mut(&Role::Y).unwrap().bytes = upper_halves.collect();
    assert!(verify(&problem, &outputs).unwrap().ensure_well_rounded().is_err());
}

#[test]
fn a_code_that_is_off_by_one_or_two_is_caught() {
    for quant in [DataType::S8, DataType::F8E4M3Fnuz, DataType::F8E5M2] {
        let problem = case(DataType::F16).quant(quant).problem().unwrap();
        for step in [1, 2] {
            let mut outputs = solve(&problem);
            outputs.get_mut(&Role::Y).unwrap().bytes[LAST] ^= step;
            assert_eq!(verify(&problem, &outputs).unwrap().failures, 1, "{quant}");
        }
    }
}

#[test]
fn a_wrong_scale_is_caught() {
    let problem = case(DataType::F16).quant(DataType::S8).group(128).problem().unwrap();
    for factor in [1.0001, 0.9999, 0.0, -1.0, f64::NAN] {
        assert!(complaint(&problem, Role::Scale, 11, |s| s * factor).starts_with("scale[3, 2]"));
    }
}

#[test]
fn a_number_in_place_of_nan_or_infinity_is_caught() {
    let mut problem = case(DataType::F16).problem().unwrap();
    problem.input_mut(Role::X).unwrap().set(0, &[f64::NAN]).unwrap();
    problem.input_mut(Role::X).unwrap().set(LAST, &[100.0]).unwrap();
    problem.input_mut(Role::Weight).unwrap().set(WIDTH - 1, &[60000.0]).unwrap();
    assert!(complaint(&problem, Role::Y, 5, |_| 0.0).starts_with("y[0, 5]"));
    assert!(complaint(&problem, Role::Y, LAST, |_| 65504.0).starts_with("y[3, 299]"));
}

#[test]
fn a_finite_scale_for_a_nan_row_is_caught() {
    let mut problem = case(DataType::F16).quant(DataType::S8).problem().unwrap();
    problem.input_mut(Role::X).unwrap().set(0, &[f64::NAN]).unwrap();
    assert!(complaint(&problem, Role::Scale, 0, |_| 1.0).starts_with("scale[0, 0]"));
}

#[test]
fn an_ignored_rounding_option_is_caught() {
    let plain = case(DataType::Bf16).problem().unwrap();
    let (mut residual, mut weight) = (plain.clone(), plain.clone());
    residual.options.round_residual = true;
    weight.options.round_before_weight = true;
    for rounded in [residual, weight] {
        assert!(verify(&rounded, &solve(&plain)).unwrap().failures > 0);
        assert!(verify(&plain, &solve(&rounded)).unwrap().failures > 0);
    }
}

//! Plants each kind of wrong answer in right outputs, to show that the checker catches it.

use ferrotile::{DataType, Device, DeviceId};

use super::*;
use crate::workload::Checked;

const WIDTH: usize = 300;
const LAST: usize = 4 * WIDTH - 1;

fn case(dtype: DataType) -> Case {
    Case::layernorm(dtype, &[4, WIDTH]).add().stats()
}

fn solve(case: &Case, inputs: &[Array]) -> Vec<Array> {
    case.check_inputs(&Device::open(DeviceId::Cpu).unwrap(), inputs).unwrap()
}

/// The checker's complaint once element `at` of `role` has gone through `spoil`.
fn complaint(
    (case, inputs): &(Case, Vec<Array>),
    role: Role,
    at: usize,
    spoil: impl Fn(f64) -> f64,
) -> String {
    let mut outputs = solve(case, inputs);
    let array = &mut outputs[case.at(role)];
    array.set(at, &[spoil(array.values().unwrap()[at])]).unwrap();
    case.report(inputs, &outputs).unwrap().ensure_within_bound().unwrap_err().to_string()
}

fn drawn(case: Case) -> (Case, Vec<Array>) {
    (case.clone(), case.inputs().unwrap())
}

#[test]
fn a_wrong_value_in_the_last_place_of_any_output_is_named() {
    let problem = drawn(case(DataType::F32));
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
    let (case, inputs) = drawn(Case::layernorm(DataType::Bf16, &[4, WIDTH]));
    let widen = |array: &Array| Array::cycling(DataType::F32, &array.dims, &array.values()?);
    let wide: Vec<_> = inputs.iter().map(widen).collect::<Result<_>>().unwrap();
    let mut outputs = solve(&case, &inputs);
    case.report(&inputs, &outputs).unwrap().ensure_well_rounded().unwrap();
    let unrounded = &solve(&Case::layernorm(DataType::F32, &case.dims), &wide)[0].bytes;
    outputs[0].bytes = unrounded.chunks(4).flat_map(|float| [float[2], float[3]]).collect();
    assert!(case.report(&inputs, &outputs).unwrap().ensure_well_rounded().is_err());
}

#[test]
fn a_code_that_is_off_by_one_or_two_is_caught() {
    for quant in [DataType::S8, DataType::F8E4M3Fnuz, DataType::F8E5M2] {
        let (case, inputs) = drawn(case(DataType::F16).quant(quant));
        for step in [1, 2] {
            let mut outputs = solve(&case, &inputs);
            outputs[0].bytes[LAST] ^= step;
            assert_eq!(case.report(&inputs, &outputs).unwrap().failures, 1, "{quant}");
        }
    }
}

#[test]
fn a_wrong_scale_is_caught() {
    let problem = drawn(case(DataType::F16).quant(DataType::S8).group(128));
    for factor in [1.0001, 0.9999, 0.0, -1.0, f64::NAN] {
        assert!(complaint(&problem, Role::Scale, 11, |s| s * factor).starts_with("scale[3, 2]"));
    }
}

#[test]
fn a_number_in_place_of_nan_or_infinity_is_caught() {
    let mut problem = drawn(case(DataType::F16));
    problem.1[0].set(0, &[f64::NAN]).unwrap();
    problem.1[0].set(LAST, &[100.0]).unwrap();
    problem.1[problem.0.at(Role::Weight)].set(WIDTH - 1, &[60000.0]).unwrap();
    assert!(complaint(&problem, Role::Y, 5, |_| 0.0).starts_with("y[0, 5]"));
    assert!(complaint(&problem, Role::Y, LAST, |_| 65504.0).starts_with("y[3, 299]"));
}

#[test]
fn a_finite_scale_for_a_nan_row_is_caught() {
    let mut problem = drawn(case(DataType::F16).quant(DataType::S8));
    problem.1[0].set(0, &[f64::NAN]).unwrap();
    assert!(complaint(&problem, Role::Scale, 0, |_| 1.0).starts_with("scale[0, 0]"));
}

#[test]
fn an_ignored_rounding_option_is_caught() {
    let (plain, inputs) = drawn(case(DataType::Bf16));
    let residual = plain.clone().set(|o| o.round_residual = true);
    for rounded in [residual, plain.clone().set(|o| o.round_before_weight = true)] {
        assert!(rounded.report(&inputs, &solve(&plain, &inputs)).unwrap().failures > 0);
        assert!(plain.report(&inputs, &solve(&rounded, &inputs)).unwrap().failures > 0);
    }
}

//! `cast` refuses to lose values, unless it is allowed to.

use ferrotile::DataType::{Bf16, F8E4M3, F32, F64, S32};
use ferrotile_suite::Array;

use crate::{Printed, Sandbox, tensor};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn integers(values: &[f64]) -> Array {
    let bytes = values.iter().flat_map(|&value| (value as i32).to_le_bytes()).collect();
    Array { dtype: S32, dims: vec![values.len()], bytes }
}

fn doubles(values: &[f64]) -> Array {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Array { dtype: F64, dims: vec![values.len()], bytes }
}

fn floats(values: &[f64]) -> Array {
    tensor(F32, &[values.len()], values)
}

fn weights(sigma: f64) -> Array {
    Array::normal(Bf16, &[100, 100], (0.0, sigma), 1).unwrap()
}

#[test]
fn a_refusal_names_each_tensor_on_any_device_and_in_any_chunks() {
    let sandbox = Sandbox::with(&[
        ("w", tensor(F8E4M3, &[256, 256], &[448.0, -256.0, 240.0, 0.0, 1.0, 2.0, 3.0, 4.0])),
        ("w_scale", tensor(F32, &[256], &[1e-4])),
        ("unharmed", tensor(Bf16, &[4], &[0.3])),
    ]);
    for options in ["cpu", "cpu --chunk 5000", "emulator"] {
        let line = format!("cast in -o - --to f8_e4m3fnuz --floats-only --device {options}");
        let output = sandbox.command(&line).output().unwrap();
        let Printed { out, err } = Printed::of(&output);
        assert_eq!((output.status.code(), &*out), (Some(1), ""));
        for part in [
            "error: a cast to f8_e4m3fnuz would lose values",
            "  w (f8_e4m3, 65536 elements): 16384 clamped\n",
            "  w_scale (f32, 256 elements): mostly lost, with a mean error of 100%\n",
            "holds -240.0 to 240.0. To keep the values, choose a wider type",
            "halve them and double their scales",
            "pass --allow-loss",
        ] {
            assert!(err.contains(part), "{options}: {part:?} is not in {err}");
        }
        assert!(!err.contains("unharmed") && !err.contains("--floats-only"), "{err}");
    }
}

#[test]
fn each_kind_of_loss_needs_permission() {
    for (array, to, cause) in [
        (floats(&[1e6, 1.0]), "f16", "1 clamped"),
        (floats(&[100.0, 1.0]), "f4_e2m1 --no-saturate", "1 clamped"),
        (floats(&[-2.0, 0.0, 3.0]), "e8m0", "2 clamped"),
        (doubles(&[1e300, 0.1]), "f32", "1 clamped"),
        (integers(&[-1.0, 256.0, 255.0]), "u8", "2 clamped\nTo copy integer tensors"),
        (integers(&[0.0, 1.0, 2.0]), "boolean", "1 clamped"),
        (integers(&[7.0, 2049.0]), "f16", "1 integers were rounded"),
        (integers(&[16777217.0, 0.0]), "f32", "1 integers were rounded"),
        (floats(&[NAN, INF, 1.0]), "s8", "1 clamped, 1 NaNs became numbers"),
        (floats(&[-INF, NAN]), "f8_e4m3", "1 infinities became NaN"),
        (weights(0.02), "int8", "mostly lost"),
        (weights(0.02), "s8 --stochastic 1", "mostly lost"),
        (weights(0.02), "boolean", "mostly lost"),
        (floats(&[1e-4, 2e-4]), "f8_e4m3", "mostly lost"),
        (doubles(&[1e-300]), "f32", "mostly lost"),
        // None becomes zero, but each is doubled.
        (floats(&[1e-3, 1.1e-3]), "f8_e4m3", "mostly lost"),
        // Neither an outlier nor zeros hide the rest.
        (floats(&[1e-4, 1e-4, 100.0, 0.0, 0.0, 0.0]), "f8_e4m3", "mostly lost"),
    ] {
        let sandbox = Sandbox::with(&[("t", array)]);
        let line = format!("cast in --device cpu --to {to} -o");
        for output in ["in", "out", "new"] {
            sandbox.fails(&format!("{line} {output}"), &format!("): {cause}"));
        }
        assert_eq!(sandbox.succeeds(&format!("{line} out --allow-loss --check")).err, "");
    }
}

#[test]
fn a_refusal_sends_nothing_down_a_pipe() {
    let sandbox = Sandbox::with(&[("a", weights(0.02)), ("z", floats(&[1e6]))]);
    for script in [
        "cat in | $0 LINE - -o - | cat > got",
        "$0 LINE in -o /dev/stdout > got",
        "mkfifo pipe; cat pipe > got & $0 LINE in -o pipe; wait",
    ] {
        let script = script.replace("LINE", "cast --to f16 --device cpu") + "; test ! -s got";
        assert!(Printed::by(sandbox.shell(&script)).err.contains("1 clamped"), "{script}");
    }
}

#[test]
fn rounding_copying_and_overflow_that_was_asked_for_are_not_losses() {
    let edges = floats(&[0.3, -0.0, 65519.0, -65519.0, INF, -INF, NAN]);
    for (array, types) in [
        (weights(0.02), &["f8_e4m3", "f8_e4m3fnuz", "f8_e5m2", "f8_e4m3 --stochastic 1"][..]),
        (weights(0.005), &["f8_e4m3"]),
        (weights(20.0), &["s8"]),
        (edges, &["f16", "bf16", "f32", "f64"]),
        (floats(&[0.0; 2]), &["s8", "f4_e2m1"]),
        (floats(&[1e6, -1e6, INF]), &["f16 --no-saturate", "f8_e4m3 --no-saturate"]),
        (integers(&[100007.0]), &["f32", "f16 --floats-only"]),
    ] {
        let sandbox = Sandbox::with(&[("t", array)]);
        for to in types {
            let line = format!("cast in -o out --device cpu --check --to {to}");
            assert_eq!(sandbox.succeeds(&line).err, "");
        }
    }
}

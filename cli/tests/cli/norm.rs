//! `ferrotile norm` on good input.

use ferrotile::DataType::{Bf16, F32, S8};
use ferrotile::{Device, DeviceId};
use ferrotile_suite::norm::{Case, Options};
use ferrotile_suite::{Array, solve};
use serde_json::json;

use crate::{Printed, Sandbox, tensor};

/// Each tensor of `out` as `name type shape`.
fn contents(sandbox: &Sandbox) -> String {
    let tensors = sandbox.tensors("out").into_iter();
    let lines = tensors.map(|(name, array)| format!("{name} {} {:?}", array.dtype, array.dims));
    lines.collect::<Vec<_>>().join("; ")
}

#[test]
fn the_sample_passes_its_check_and_auto_names_its_device() {
    let sandbox = Sandbox::with_sample("layernorm");
    let printed = sandbox.succeeds("norm in -o out --check");
    assert!(printed.out.contains("against float64: max error"), "{}", printed.out);
    assert!(printed.err.contains("auto took"), "{}", printed.err);
    assert_eq!(contents(&sandbox), "y f16 [32, 768]");
}

#[test]
fn the_flags_choose_the_outputs() {
    let sandbox = Sandbox::with_sample("fused");
    for device in ["cpu", "emulator"] {
        for (flags, expected) in [
            ("", "residual_out f16 [32, 768]; y f16 [32, 768]"),
            ("--quant INT8", "residual_out f16 [32, 768]; scale f32 [32, 1]; y s8 [32, 768]"),
            (
                "--no-store-residual --save-stats --two-pass --exact-div --no-welford",
                "inv_std f32 [32]; mean f32 [32]; y f16 [32, 768]",
            ),
            (
                "--no-store-residual --rms --quant f8_e4m3fnuz --quant-group 128 --quant-max 224",
                "scale f32 [32, 6]; y f8_e4m3fnuz [32, 768]",
            ),
            ("--no-store-residual --quant float8_e4m3fn", "scale f32 [32, 1]; y f8_e4m3 [32, 768]"),
        ] {
            sandbox.succeeds(&format!("norm in -o out --check --device {device} {flags}"));
            assert_eq!(contents(&sandbox), expected, "{flags}");
        }
    }
}

#[test]
fn the_flags_change_the_arithmetic() {
    let sandbox = Sandbox::with(&[
        ("x", tensor(Bf16, &[2], &[1.0, 3.0])),
        ("residual", tensor(Bf16, &[2], &[1.0 / 256.0, 0.0])),
    ]);
    for (flags, first) in [
        ("", -1.0),
        ("--rms", 0.44921875),
        ("--rms --round-residual", 0.447265625),
        ("--rms --round-residual --eps 11", 0.25),
        ("--weight-offset -3", 2.0),
        ("--rms --weight-offset 2.5", 1.5703125),
        ("--quant s8 --quant-max 100", -100.0),
    ] {
        sandbox.succeeds(&format!("norm in -o out --device cpu {flags}"));
        assert_eq!(sandbox.values("y")[0], first, "{flags}");
    }
    let sample = Sandbox::with_sample("layernorm");
    let [plain, rounded] = ["", "--round-before-weight"].map(|flag| {
        sample.succeeds(&format!("norm in -o out --device cpu --check {flag}"));
        sample.values("y")
    });
    assert!(plain != rounded);
}

#[test]
fn a_static_scale_is_applied_and_no_scale_is_written() {
    let sandbox = Sandbox::with(&[
        ("x", tensor(F32, &[2, 3, 2], &[-1.0, 1.0])),
        ("smooth_scale", tensor(F32, &[2], &[1.0, 100.0])),
        ("static_scale", tensor(F32, &[], &[0.25])),
    ]);
    sandbox.succeeds("norm in -o out --device cpu --check --quant s8 --save-stats");
    assert_eq!(contents(&sandbox), "inv_std f32 [2, 3]; mean f32 [2, 3]; y s8 [2, 3, 2]");
    assert_eq!(sandbox.values("y"), [-4.0, 127.0].repeat(6));
}

#[test]
fn an_empty_batch_launches_nothing() {
    let sandbox = Sandbox::with(&[("x", tensor(Bf16, &[0, 128], &[0.0]))]);
    let printed = sandbox.succeeds("norm in -o out --device emulator --check --explain");
    assert_eq!(printed.json(), json!({ "launches": [] }));
    assert_eq!(contents(&sandbox), "y bf16 [0, 128]");
}

#[test]
fn explain_prints_only_json_on_standard_output() {
    let sandbox = Sandbox::with_sample("layernorm");
    let printed = sandbox.succeeds("norm in -o out --device emulator --check --explain");
    assert!(printed.err.contains("against float64"));
    let launch = &printed.json()["launches"][0];
    assert!(sandbox.succeeds("kernels").out.lines().any(|name| launch["kernel"] == name));
    let args = launch["args"].as_array().unwrap();
    for name in ["x", "y", "weight", "bias"] {
        assert!(args.contains(&json!({ "tensor": name, "offset": 0 })), "{launch}");
    }
    assert!(args.contains(&json!({ "f32": 1e-5 })), "{launch}");
    for count in [&launch["grid"][2], &launch["workgroup"][0], &launch["executed"]["valu"]] {
        assert!(count.as_u64() > Some(0), "{launch}");
    }
    assert!(launch["lds_bytes"].is_u64() && launch["executed"]["mfma"] == 0, "{launch}");
}

#[test]
fn blocks_of_rows_give_what_the_whole_tensor_does() {
    // Three blocks, the last one short.
    let normal = |dims: &[usize], seed| Array::normal(Bf16, dims, (0.5, 2.0), seed).unwrap();
    let dims = [3, 701, 1000];
    let sandbox = Sandbox::with(&[
        ("x", normal(&dims, 1)),
        ("residual", normal(&dims, 2)),
        ("x_bias", normal(&[1000], 3)),
    ]);
    let options = Options {
        residual_out: Some(Bf16),
        quant: Some(S8),
        quant_group: Some(128),
        save_stats: true,
        ..Options::default()
    };
    let (case, inputs) = Case::parse(&sandbox.read("in"), options).unwrap();
    let whole = solve(&Device::open(DeviceId::Cpu).unwrap(), &case, &inputs).unwrap();
    let report = format!("against float64: {}\n", case.report(&inputs, &whole).unwrap());
    let mut whole: Vec<_> = case.written().map(|(role, ..)| role.to_string()).zip(whole).collect();
    whole.sort_by(|a, b| a.0.cmp(&b.0));

    let line = "norm --save-stats --quant s8 --quant-group 128";
    assert!(
        sandbox.succeeds(&format!("{line} in -o out --device cpu --check")).out.ends_with(&report)
    );
    assert!(sandbox.tensors("out") == whole);
    Printed::by(sandbox.shell(&format!("cat in | $0 {line} - -o - --device cpu | cat > piped")));
    assert!(sandbox.read("piped") == sandbox.read("out"));

    let json = sandbox.succeeds(&format!("{line} in -o out --device emulator --explain")).json();
    assert_eq!(json["launches"].as_array().unwrap().len(), 3);
    assert!(json["executed"]["valu"].as_u64() > Some(0), "{json}");
}

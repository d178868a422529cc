//! `ferrotile gemm` and `ferrotile bench gemm`.

use approx::assert_relative_eq;
use ferrotile::DataType::{Bf16, F8E4M3, F16, F32, S8};
use ferrotile::TailNumber;
use serde_json::json;

use crate::{Sandbox, tensor};

const SCHEDULERS: [&str; 3] = ["default", "intrawave", "interwave"];

/// The type and shape of `c`, which must be all that `out` holds.
fn result(sandbox: &Sandbox) -> String {
    let [(name, c)] = &sandbox.tensors("out")[..] else { panic!("out does not hold one tensor") };
    format!("{name} {} {:?}", c.dtype, c.dims)
}

#[test]
fn the_sample_passes_its_check_in_each_output_type() {
    let sandbox = Sandbox::with_sample("linear");
    for device in ["cpu", "emulator"] {
        for (flag, dtype) in
            [("", "f16"), ("--out-dtype FP32", "f32"), ("--out-dtype bf16", "bf16")]
        {
            let printed =
                sandbox.succeeds(&format!("gemm in -o out --check --device {device} {flag}"));
            assert!(printed.out.contains("against float64: max error"), "{}", printed.out);
            assert_eq!(result(&sandbox), format!("c {dtype} [32, 96]"));
        }
    }
}

#[test]
fn scales_the_bias_and_the_layout_of_b_are_applied() {
    let sandbox = Sandbox::with(&[
        ("a", tensor(S8, &[2, 2], &[1.0, 2.0, 3.0, 4.0])),
        ("b", tensor(S8, &[2, 2], &[1.0, 10.0, 0.0, -1.0])),
        ("a_scale", tensor(F32, &[2, 1], &[1.0, 0.5])),
        ("b_scale", tensor(F32, &[], &[2.0])),
        ("bias", tensor(Bf16, &[2], &[0.0, 100.0])),
    ]);
    for device in ["cpu", "emulator"] {
        for (flag, c) in
            [("", [42.0, 96.0, 43.0, 96.0]), ("--no-transpose-b", [2.0, 116.0, 3.0, 126.0])]
        {
            sandbox.succeeds(&format!("gemm in -o out --check --device {device} {flag}"));
            assert_eq!((result(&sandbox), sandbox.values("c")), ("c f32 [2, 2]".into(), c.into()));
        }
    }
}

#[test]
fn explain_shows_the_pipeline_and_each_scheduler_has_its_own_kernel() {
    let sandbox = Sandbox::with_sample("linear");
    let [first, second, third] = SCHEDULERS.map(|scheduler| {
        let line =
            format!("gemm in -o out --device emulator --check --explain --scheduler {scheduler}");
        let printed = sandbox.succeeds(&line);
        assert!(printed.err.contains("against float64"), "{}", printed.err);
        let json = printed.json();
        let (pipeline, launch) = (&json["pipeline"], &json["launches"][0]);
        assert!(pipeline["scheduler"] == scheduler && pipeline["k_tiles"] == 12, "{json}");
        pipeline["tail_number"].as_str().unwrap().parse::<TailNumber>().unwrap();
        assert!(launch["executed"]["mfma"].as_u64() > Some(0), "{json}");
        let args = launch["args"].as_array().unwrap();
        for name in ["a", "b", "c", "bias"] {
            assert!(args.contains(&json!({ "tensor": name, "offset": 0 })), "{json}");
        }
        launch["kernel"].clone()
    });
    assert!(first != second && second != third && third != first);
    let on_cpu = sandbox.succeeds("gemm in -o out --device cpu --explain").json();
    assert_eq!(on_cpu, json!({ "launches": [], "pipeline": null }));
}

#[test]
fn bad_input_is_refused() {
    let matrix = |dtype, dims: &[usize]| tensor(dtype, dims, &[1.0]);
    let (a, b) = (("a", matrix(F16, &[2, 4])), ("b", matrix(F16, &[3, 4])));
    for (tensors, flags, cause) in [
        (vec![a.clone()], "", "no tensor named b"),
        (vec![b.clone()], "", "no tensor named a"),
        (vec![a.clone(), b.clone(), ("scale", matrix(F32, &[2]))], "", "unknown tensor \"scale\""),
        (vec![a.clone(), ("b", matrix(F16, &[4, 3]))], "", "must have shape [N, 4]"),
        (vec![a.clone(), ("b", matrix(F16, &[4]))], "", "two dimensions"),
        (vec![a.clone(), ("b", matrix(Bf16, &[3, 4]))], "", "b is bf16"),
        (vec![a.clone(), b.clone()], "--no-transpose-b", "must have shape [4, N]"),
        (vec![a.clone(), b.clone()], "--out-dtype s8", "f32, f16 or bf16"),
        (vec![a, b], "--scheduler fastest", "intrawave"),
        (
            vec![("a", matrix(F16, &[1 << 40, 0])), ("b", matrix(F16, &[1 << 40, 0]))],
            "",
            "too large",
        ),
    ] {
        Sandbox::with(&tensors).fails(&format!("gemm in -o out --device cpu {flags}"), cause);
    }
    let fp8 = Sandbox::with(&[("a", matrix(F8E4M3, &[2, 4])), ("b", matrix(F8E4M3, &[3, 4]))]);
    fp8.fails("gemm in -o out --device emulator", "by doubling their scales");
    fp8.succeeds("cast in -o cast --to f8_e4m3fnuz --device cpu");
    fp8.succeeds("gemm cast -o out --device emulator");
    assert_eq!(fp8.values("c"), [4.0; 6]);
}

#[test]
fn bench_times_each_case() {
    let line = "bench gemm --device cpu --types f16,s8 --shapes 3x5x7,2x8x64 --b-layouts nk,kn \
                --out-dtypes f32 --fused --footprint 0 --samples 1 --json";
    let json = Sandbox::new().succeeds(line).json();
    let results = json["results"].as_array().unwrap();
    assert_eq!((results.len(), &results[0]["bytes"]), (8, &json!(2 * 21 + 2 * 35 + 4 * 15)));
    for result in results {
        let figure = |name| result[name].as_f64().unwrap();
        let operations = 2.0 * figure("m") * figure("n") * figure("k");
        let done = figure("tflop_per_s") * figure("microseconds") * 1e6;
        assert_relative_eq!(done, operations, max_relative = 1e-9);
    }
}

#[test]
fn bench_times_packed_weights() {
    let line = "bench gemm --device cpu --shapes 2x16x128 --b-layouts int4,mxfp8 --footprint 0 \
                --samples 1 --json";
    let json = Sandbox::new().succeeds(line).json();
    for (at, layout, bytes) in [(0, "int4", 1024 + 128), (1, "mxfp8", 2048 + 128)] {
        let result = &json["results"][at];
        assert_eq!([&result["b_layout"], &result["bytes"]], [&json!(layout), &json!(bytes + 576)]);
    }
}

#[test]
fn bench_counts_on_the_emulator() {
    let sandbox = Sandbox::new();
    let line = format!(
        "bench gemm --device emulator --shapes 4x8x64 --schedulers {}",
        SCHEDULERS.join(",")
    );
    let table = sandbox.succeeds(&line).out;
    assert!(table.contains("not timings") && table.matches("4x8x64").count() == 3, "{table}");
    let json = sandbox.succeeds(&format!("{line} --json")).json();
    for (result, scheduler) in json["results"].as_array().unwrap().iter().zip(SCHEDULERS) {
        assert_eq!(result["pipeline"]["scheduler"], scheduler);
        assert!(result["executed"]["mfma"].as_u64() > Some(0), "{json}");
    }
}

#[test]
fn bench_refuses_what_it_cannot_measure() {
    let sandbox = Sandbox::new();
    for (flags, cause) in [
        ("--shapes 4x8", "MxNxK"),
        ("--shapes 4x0x8", "MxNxK"),
        ("--shapes 99999999999x99999999999x8", "gemm bf16"),
        ("--types f32", "a is f32"),
        ("--types s8 --b-layouts int4 --shapes 1x1x8", "1x1x8: a is s8"),
        ("--b-layouts nk,int4 --fast-accum", "packed weights take neither"),
        ("--types s8 --shapes 1x1x131072", "131071"),
    ] {
        sandbox.fails(&format!("bench gemm --device cpu {flags}"), cause);
    }
}

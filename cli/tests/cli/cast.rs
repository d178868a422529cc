//! The `cast` command.

use std::fs;

use ferrotile::DataType::{Bf16, F16, F32};
use safetensors::{Dtype, SafeTensors};

use crate::{Sandbox, raw_file, tensor};

/// Metadata, a scalar, an empty tensor, an i64 tensor and one of nine dimensions.
fn mixed_checkpoint() -> Sandbox {
    let header = r#"{"__metadata__":{"format":"pt","a":"1","b":"2"},
        "scalar":{"dtype":"F32","shape":[],"data_offsets":[0,4]},
        "empty":{"dtype":"BF16","shape":[0,7],"data_offsets":[4,4]},
        "ids":{"dtype":"I64","shape":[1],"data_offsets":[4,12]},
        "deep":{"dtype":"F16","shape":[1,1,1,1,1,1,1,1,2],"data_offsets":[12,16]}}"#;
    let data = [&1e6f32.to_le_bytes()[..], &(-5i64).to_le_bytes(), &[0, 0x3C, 0, 0xC0]].concat();
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("in"), raw_file(header, &data)).unwrap();
    sandbox
}

#[test]
fn names_shapes_and_metadata_are_kept() {
    let sandbox = mixed_checkpoint();
    sandbox.fails("cast in -o out --to f16 --device cpu", "ids has type I64");
    sandbox.fails("cast in -o out --to int64 --floats-only", "does not take s64");
    for (flag, large) in [("--allow-loss", 0x7E), ("--no-saturate", 0x7F)] {
        sandbox.succeeds(&format!(
            "cast in -o out --to Float8_E4M3FN --floats-only --device cpu {flag}"
        ));
        let contents = fs::read(sandbox.path("out")).unwrap();
        let file = SafeTensors::deserialize(&contents).unwrap();
        let stored = |name| {
            let view = file.tensor(name).unwrap();
            (view.dtype(), view.shape().to_vec(), view.data().to_vec())
        };
        assert_eq!(stored("scalar"), (Dtype::F8_E4M3, vec![], vec![large]));
        assert_eq!(stored("empty"), (Dtype::F8_E4M3, vec![0, 7], vec![]));
        assert_eq!(stored("ids"), (Dtype::I64, vec![1], (-5i64).to_le_bytes().to_vec()));
        assert_eq!(
            stored("deep"),
            (Dtype::F8_E4M3, [&[1; 8][..], &[2]].concat(), vec![0x38, 0xC0])
        );
        let (header_bytes, header) = SafeTensors::read_metadata(&contents).unwrap();
        assert_eq!(header.metadata().as_ref().unwrap()["format"], "pt");
        assert_eq!((header_bytes + header.info("ids").unwrap().data_offsets.0) % 8, 0);
    }
}

#[test]
fn every_storable_type_passes_the_check_there_and_back() {
    let sandbox = Sandbox::with(&[("w", tensor(F32, &[3, 14], &[0.3, -7.0, 1e9, f64::NAN, 0.0]))]);
    let types =
        "f64 f32 f16 bf16 f8_e4m3 f8_e5m2 f8_e4m3fnuz f8_e5m2fnuz f4_e2m1 e8m0 s32 s8 u8 boolean";
    for to in types.split(' ') {
        let line = format!("cast in -o out --to {to} --allow-loss --check --device cpu");
        let printed = sandbox.succeeds(&line);
        assert!(printed.out.contains("every element is right"), "{}", printed.out);
        assert_eq!(sandbox.tensors("out")[0].1.dtype.name(), to);
        sandbox.succeeds("cast out -o out --to f32 --check --device cpu");
        assert_eq!(sandbox.tensors("out")[0].1.dims, [3, 14]);
    }
}

#[test]
fn the_file_depends_on_the_seed_and_not_on_the_chunk_or_the_device() {
    let sandbox = Sandbox::with(&[
        ("a", tensor(Bf16, &[1002], &[0.3, -1.7])),
        ("b", tensor(F32, &[6], &[2.2])),
    ]);
    for to in ["f8_e4m3fnuz", "f4_e2m1"] {
        let written = |options: &str| {
            sandbox.succeeds(&format!("cast in -o out --to {to} --check --stochastic {options}"));
            fs::read(sandbox.path("out")).unwrap()
        };
        let whole = written("1 --device cpu");
        assert!(whole == written("1 --device cpu --chunk 1"));
        assert!(whole == written("1 --device emulator --chunk 333"));
        assert!(whole != written("2 --device cpu"));
    }
}

#[test]
fn explain_counts_each_launch() {
    let sandbox = Sandbox::with(&[("w", tensor(F16, &[8195], &[1.0]))]);
    let json = sandbox.succeeds("cast in -o out --to bf16 --device emulator --explain").json();
    let launches = json["launches"].as_array().unwrap();
    assert_eq!(
        launches.iter().map(|launch| &launch["kernel"]).collect::<Vec<_>>(),
        ["cast_f16_bf16", "cast_any"]
    );
    assert!(launches.iter().all(|launch| launch["executed"]["vmem"].as_u64() > Some(0)));
    assert_eq!(sandbox.values("w"), [1.0; 8195]);
}

#[test]
fn what_cannot_be_stored_is_refused() {
    let sandbox = Sandbox::with(&[("w", tensor(F32, &[3], &[1.0]))]);
    for to in ["tf32", "s4", "u4"] {
        sandbox
            .fails(&format!("cast in -o out --to {to}"), &format!("safetensors cannot store {to}"));
    }
    sandbox
        .fails("cast in -o out --to fp4", "w has shape [3], and safetensors cannot store an odd");
    sandbox.fails("cast in -o out --to fp8", "expected one of f64");
    sandbox.fails("cast in -o out --to f16 --stochastic -1", "--stochastic");
    sandbox.fails("cast in -o out --to f16 --chunk 0", "--chunk");
}

//! How input is read and output is put in place.

use std::fs;

use ferrotile::f16;

use crate::{Sandbox, raw_file};

#[test]
fn the_output_may_be_the_input() {
    let sandbox = Sandbox::with_sample("fused");
    sandbox.succeeds("norm in -o out --device cpu");
    sandbox.succeeds("norm in -o in --device cpu");
    assert!(sandbox.tensors("in") == sandbox.tensors("out"));
    assert_eq!(sandbox.listing().len(), 2);
}

#[test]
fn tensors_need_no_alignment_within_the_file() {
    let sandbox = Sandbox::new();
    let header = r#"{"__metadata__":{"format":"pt"},
        "x":{"dtype":"F16","shape":[3],"data_offsets":[0,6]},
        "weight":{"dtype":"F32","shape":[3],"data_offsets":[6,18]}}"#;
    let x = [f16::ONE, f16::NEG_ONE, f16::ONE].map(f16::to_le_bytes).concat();
    let data = [x, [2.0, 3.0, 4.0].map(f32::to_le_bytes).concat()].concat();
    for padding in 0..4 {
        fs::write(sandbox.path("in"), raw_file(&(header.to_owned() + &" ".repeat(padding)), &data))
            .unwrap();
        sandbox.succeeds("norm in -o out --device cpu --rms --check");
        assert_eq!(sandbox.values("y"), [2.0, -3.0, 4.0]);
    }
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_those_of_an_ordinary_write() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let sandbox = Sandbox::with_sample("layernorm");
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
    sandbox.succeeds("norm in -o out --device cpu");
    assert_eq!(mode("out"), mode("in"));

    fs::set_permissions(sandbox.path("out"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("out", sandbox.path("link")).unwrap();
    sandbox.succeeds("norm in -o link --device cpu --save-stats");
    assert!(sandbox.path("link").is_symlink());
    assert_eq!((mode("out"), sandbox.tensors("out").len()), (0o640, 3));
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_and_not_replaced() {
    let sandbox = Sandbox::with_sample("layernorm");
    let pipe = sandbox.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn(move || fs::read(pipe).unwrap());
    sandbox.succeeds("norm in -o pipe --device cpu");
    sandbox.succeeds("norm in -o out --device cpu");
    assert!(!sandbox.path("pipe").is_file());
    assert!(reader.join().unwrap() == fs::read(sandbox.path("out")).unwrap());
}

//! Pipes and the standard streams give and get the bytes that files do.

use std::fs;

use ferrotile::DataType::F32;

use crate::{FILTERS, Printed, Sandbox, raw_file, tensor};

/// Runs `line` between each kind of source and destination.
fn gives_the_same_file_every_way(sandbox: &Sandbox, line: &str) {
    let Printed { out, err } = sandbox.succeeds(&format!("{line} in -o out"));
    let expected = sandbox.read("out");
    for (script, before) in [
        ("$0 LINE in -o - | cat > got", ""),
        ("$0 LINE in -o /dev/stdout | cat > got", ""),
        ("$0 LINE in -o /dev/stdout > got", ""),
        ("$0 LINE in -o /dev/fd/3 3>&1 | cat > got", ""),
        ("$0 LINE in -o /dev/fd/3 3> got", ""),
        ("printf start > got; $0 LINE in -o - >> got", "start"),
        ("$0 LINE - -o got < in", ""),
        ("cat in | $0 LINE - -o got", ""),
        ("cat in | $0 LINE /dev/stdin -o got", ""),
        ("cat in | $0 LINE - -o - | cat > got", ""),
        ("mkfifo pipe; cat pipe > got & $0 LINE in -o pipe && wait && test -p pipe && rm pipe", ""),
    ] {
        let script = script.replace("LINE", line);
        let printed = Printed::by(sandbox.shell(&script));
        assert!(sandbox.read("got") == [before.as_bytes(), &expected].concat(), "{script}");
        assert_eq!(printed.err + &printed.out, format!("{err}{out}"), "{script}");
        fs::remove_file(sandbox.path("got")).unwrap();
    }
}

#[test]
fn every_command_takes_streams() {
    for (line, sample) in FILTERS {
        gives_the_same_file_every_way(&Sandbox::with_sample(sample), line);
    }
}

#[test]
fn a_cast_may_change_the_order_of_piped_tensors() {
    let sandbox = Sandbox::new();
    let header = r#"{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},
        "ids":{"dtype":"I32","shape":[2],"data_offsets":[8,16]}}"#;
    let data = [[1f32, -2.0].map(f32::to_le_bytes), [7, 100007].map(i32::to_le_bytes)];
    fs::write(sandbox.path("in"), raw_file(header, data.as_flattened().as_flattened())).unwrap();
    gives_the_same_file_every_way(&sandbox, "cast --to f16 --floats-only --device cpu");
    assert_eq!(sandbox.values("w"), [1.0, -2.0]);
    assert_eq!(sandbox.tensors("out")[0].1.bytes, data[1].as_flattened());

    // The output is a file, so nothing waits in TMPDIR.
    let script = "cat in | TMPDIR=absent $0 cast - --to f16 --floats-only --device cpu -o";
    Printed::by(sandbox.shell(&format!("{script} out")));
    sandbox.refuses(sandbox.shell(&format!("{script} -")), "cannot hold - in absent");
}

#[test]
fn an_output_that_messages_would_corrupt_is_refused() {
    let sandbox = Sandbox::with_sample("layernorm");
    sandbox.fails("norm in -o /dev/stderr", "standard error goes there too");
    sandbox.refuses(sandbox.shell("$0 norm in -o - >&2"), "standard error goes there too");
    Printed::by(sandbox.shell("$0 norm in -o - --device cpu > /dev/null 2>&1"));
}

#[test]
fn a_norm_that_fails_its_check_sends_nothing() {
    let x = tensor(F32, &[4], &[40000.0, 40001.0, 40002.0, 40003.0]);
    let sandbox = Sandbox::with(&[("x", x)]);
    let line = "norm in -o - --device cpu --check --no-welford";
    let output = sandbox.command(line).output().unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(1), vec![]));
}

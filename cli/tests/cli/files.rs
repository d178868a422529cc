//! How input is read and output is put in place.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use ferrotile::f16;

use crate::{FILTERS, Printed, Sandbox, raw_file};

#[test]
fn a_cast_may_replace_its_input() {
    for options in ["--to bf16", "--to s8 --allow-loss"] {
        let sandbox = Sandbox::with_sample("fused");
        sandbox.succeeds(&format!("cast in -o out --device cpu {options}"));
        sandbox.succeeds(&format!("cast in -o in --device cpu {options}"));
        assert!(sandbox.read("in") == sandbox.read("out"), "{options}");
        assert_eq!(sandbox.listing().len(), 2);
    }
}

#[test]
fn no_other_result_replaces_its_inputs_by_any_name() {
    for (line, sample) in FILTERS {
        let sandbox = Sandbox::with_sample(sample);
        symlink("in", sandbox.path("soft")).unwrap();
        symlink(".", sandbox.path("here")).unwrap();
        fs::hard_link(sandbox.path("in"), sandbox.path("hard")).unwrap();
        let written_into = ["$0 LINE in -o - >> in", "$0 LINE in -o /dev/stdout 1<> hard"];
        let replaced = [
            "$0 LINE in -o in",
            "$0 LINE in -o ./in",
            "$0 LINE in -o here/in",
            "$0 LINE soft -o in",
            "$0 LINE in -o hard",
            "$0 LINE - -o in < in",
            "$0 LINE /dev/stdin -o in < in",
            "$0 LINE in -o /dev/fd/3 3< in",
            "cat in | $0 LINE - -o in",
        ];
        let replaced = replaced.into_iter().filter(|_| !line.starts_with("cast"));
        for script in replaced.chain(written_into) {
            sandbox.refuses(sandbox.shell(&script.replace("LINE", line)), "it holds the inputs");
        }
        sandbox.fails(&format!("{line} in -o soft"), "it is a link");
        // An earlier result is not an input.
        for _ in 0..2 {
            Printed::by(sandbox.shell(&format!("cat in | $0 {line} - -o out")));
        }
    }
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

#[test]
fn a_replaced_file_keeps_its_owner_and_permissions() {
    let sandbox = Sandbox::with_sample("layernorm");
    let access = |name| {
        let metadata = fs::metadata(sandbox.path(name)).unwrap();
        (metadata.uid(), metadata.gid(), metadata.mode())
    };
    sandbox.succeeds("norm in -o out --device cpu");
    assert_eq!(access("out"), access("in"));

    // Only root can give a file away. Anyone else must remain its owner.
    if access("out").0 == 0 {
        chown(sandbox.path("out"), Some(1234), Some(5678)).unwrap();
    }
    fs::set_permissions(sandbox.path("out"), PermissionsExt::from_mode(0o4640)).unwrap();
    let before = access("out");
    assert_eq!(sandbox.succeeds("norm in -o out --device cpu --save-stats").err, "");
    assert_eq!((access("out"), sandbox.tensors("out").len()), (before, 3));
}

#[test]
fn a_link_is_followed_only_to_a_new_file() {
    let sandbox = Sandbox::with_sample("layernorm");
    fs::create_dir(sandbox.path("runs")).unwrap();
    let links = [("runs/last", "../real"), ("link", "runs/last")];
    for (link, target) in links {
        symlink(target, sandbox.path(link)).unwrap();
    }
    assert_eq!(sandbox.succeeds("norm in -o link --device cpu").err, "");
    assert_eq!(sandbox.tensors("real").len(), 1);
    assert!(links.iter().all(|(link, _)| sandbox.path(link).is_symlink()));

    let real = sandbox.path("real").canonicalize().unwrap();
    let cause = format!("it is a link to {},", real.display());
    sandbox.fails("norm in -o link --device cpu --save-stats", &cause);
}

#[test]
fn a_model_cache_is_not_rewritten_by_any_name() {
    for (line, sample) in FILTERS {
        let sandbox = Sandbox::with_sample(sample);
        let build = "mkdir -p hub/blobs hub/snapshots/9c && ln -s hub/snapshots/9c model \
            && cp in hub/blobs/1f && ln -s ../../blobs/1f model/linked && cp in model/copied \
            && ln -s ../../blobs/2e model/evicted";
        Printed::by(sandbox.shell(build));
        let hub = sandbox.path("hub").canonicalize().unwrap();
        for (name, real) in [
            ("model/linked", "blobs/1f"),
            ("hub/blobs/1f", "blobs/1f"),
            ("model/copied", "snapshots/9c/copied"),
            ("model/evicted", "blobs/2e"),
        ] {
            let (real, before) = (hub.join(real), fs::read(sandbox.path(name)).ok());
            let cause = format!("it is {}, in a model cache", real.display());
            sandbox.fails(&format!("{line} model/linked -o {name}"), &cause);
            assert!(fs::read(real).ok() == before, "{line} changed {name}");
        }
        sandbox.succeeds(&format!("{line} model/linked -o model/new"));
    }
}

#[test]
fn a_link_that_leads_nowhere_writable_is_refused() {
    let sandbox = Sandbox::with_sample("layernorm");
    for (link, target) in [("loop", "loop"), ("lost", "absent/file")] {
        symlink(target, sandbox.path(link)).unwrap();
        sandbox.fails(&format!("norm in -o {link} --device cpu"), &format!("cannot write {link}"));
        assert!(sandbox.path(link).is_symlink());
    }
}

#[test]
fn other_hard_links_keep_the_old_contents() {
    let sandbox = Sandbox::with_sample("layernorm");
    fs::write(sandbox.path("other"), "old").unwrap();
    fs::hard_link(sandbox.path("other"), sandbox.path("out")).unwrap();
    let err = sandbox.succeeds("norm in -o out --device cpu").err;
    assert!(err.starts_with("warning: out has other hard links"), "{err}");
    assert_eq!((sandbox.read("other"), sandbox.tensors("out").len()), (b"old".into(), 1));
}

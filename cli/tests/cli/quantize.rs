//! `quantize`, on small folders. python/examples/quantize_model.py has transformers load its results.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use ferrotile::DataType::{self, Bf16, E8M0, F4E2M1, F8E4M3, F32};
use ferrotile_suite::{Array, file};
use serde_json::{Value, json};

use crate::{Printed, Sandbox, f32_header, tensor};

const UP: &str = "model.layers.0.mlp.up_proj";
const KEPT: [&str; 4] =
    ["model.embed_tokens", "model.layers.0.mlp.gate", "model.layers.0.self_attn.q_norm", "lm_head"];

fn weight(dims: &[usize]) -> Array {
    Array::normal(Bf16, dims, (0.0, 0.02), 1).unwrap()
}

/// With the folder `m`, in which each layer has a shard, and every file is a link.
fn model(layers: &[(&str, Array)]) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("m/templates")).unwrap();
    let put = |name: &str, contents: &[u8]| {
        let blob = sandbox.path(&format!("blob-{}", name.replace('/', "-")));
        fs::write(&blob, contents).unwrap();
        symlink(blob, sandbox.path("m").join(name)).unwrap();
    };
    let mut places = serde_json::Map::new();
    for (at, (layer, array)) in layers.iter().enumerate() {
        let (name, shard) = (format!("{layer}.weight"), format!("{at}.safetensors"));
        put(&shard, &file::serialize([(&*name, array)]).unwrap());
        places.insert(name, shard.into());
    }
    put("model.safetensors.index.json", json!({ "weight_map": places }).to_string().as_bytes());
    put("config.json", "\u{feff}{\"huge\": 1000000000000000019884624838656}\r\n".as_bytes());
    for name in ["tokenizer.json", "templates/chat.jinja", "pytorch_model.bin"] {
        put(name, b"other");
    }
    sandbox
}

fn usual() -> Sandbox {
    let kept = KEPT.map(|name| (name, weight(&[4, 128])));
    model(&[&[(UP, weight(&[1280, 256]))], &kept[..]].concat())
}

fn json_in(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&sandbox.read(name)).unwrap()
}

fn names(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn each_scheme_has_its_layout_and_the_error_that_it_prints() {
    let schemes: [(_, [(_, DataType); 2], [usize; 2], _); 4] = [
        ("fp8", [("weight", F8E4M3), ("weight_scale", Bf16)], [1, 256], 0.03),
        ("fp8-block", [("weight", F8E4M3), ("weight_scale_inv", F32)], [128, 128], 0.03),
        ("mxfp8", [("weight", F8E4M3), ("weight_scale", E8M0)], [1, 32], 0.03),
        ("mxfp4", [("weight_packed", F4E2M1), ("weight_scale", E8M0)], [1, 32], 0.12),
    ];
    for (scheme, parts, [rows, columns], limit) in schemes {
        let sandbox = usual();
        let printed = sandbox.succeeds(&format!("quantize m -o q --scheme {scheme}"));
        let (tensors, index) = (
            sandbox.tensors("q/0.safetensors"),
            json_in(&sandbox, "q/model.safetensors.index.json"),
        );
        let [codes, scales] = parts.map(|(part, dtype)| {
            let name = format!("{UP}.{part}");
            assert_eq!(index["weight_map"][&name], "0.safetensors");
            let bytes = tensors.iter().find(|(found, _)| *found == name).unwrap().1.bytes.clone();
            Array { dtype, dims: vec![bytes.len() * 8 / dtype.bits() as usize], bytes }
                .values()
                .unwrap()
        });
        let exact = weight(&[1280, 256]).values().unwrap();
        assert_eq!([codes.len(), scales.len() * rows * columns], [exact.len(); 2]);
        let scale = |at: usize| scales[at / 256 / rows * (256 / columns) + at % 256 / columns];
        let lost: f64 =
            (0..exact.len()).map(|at| (codes[at] * scale(at) - exact[at]).powi(2)).sum();
        let error = (lost / exact.iter().map(|x| x * x).sum::<f64>()).sqrt();
        let line = printed.out.lines().find(|line| line.starts_with(UP)).unwrap();
        let said: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(error < limit && (said / error - 1.0).abs() < 0.02, "{scheme}: {error}, {said}");

        let config = json_in(&sandbox, "q/config.json")["quantization_config"].clone();
        let left = config.get("ignore").unwrap_or(&config["modules_to_not_convert"]);
        for (at, name) in KEPT.into_iter().enumerate() {
            assert!(left.as_array().unwrap().contains(&name.into()), "{config}");
            let [old, new] =
                ["m", "q"].map(|it| sandbox.tensors(&format!("{it}/{}.safetensors", at + 1)));
            assert!(old == new);
        }
    }
}

#[test]
fn other_files_are_copied_and_the_source_is_unchanged() {
    let sandbox = usual();
    fs::create_dir(sandbox.path("q")).unwrap();
    let before = sandbox.listing();
    let printed = sandbox.succeeds("quantize m -o q --scheme fp8");
    assert!(before == sandbox.listing());
    assert!(printed.err.contains("pytorch_model.bin is not copied"));
    let expected = ["config.json", "model.safetensors.index.json", "templates", "tokenizer.json"];
    assert_eq!(names(&sandbox, "q")[5..], expected);
    assert_eq!(sandbox.read("q/templates/chat.jinja"), b"other");
    assert!(!sandbox.path("q/tokenizer.json").is_symlink());
    assert!(String::from_utf8(sandbox.read("q/config.json")).unwrap().contains("19884624838656"));
    sandbox.fails("quantize m -o q --scheme fp8", "it is not empty");
    sandbox.fails("quantize q -o again --scheme fp8", "already quantised");
}

#[test]
fn layers_that_are_skipped_or_do_not_suit_are_left() {
    let layer = |name, rows| (name, weight(&[rows, 128]));
    let layers =
        ["1.q_proj", "1.k_proj", "1.o_proj", "11.o_proj"].into_iter().zip([128, 192, 128, 128]);
    let sandbox = model(&layers.map(|(name, rows)| layer(name, rows)).collect::<Vec<_>>());
    let Printed { out, err } = sandbox.succeeds("quantize m -o q --scheme fp8-block --skip 1.o*");
    assert!(out.contains("quantised 1 layers") && out.contains("11.o_proj"), "{out}");
    assert!(err.contains("1.k_proj is left as it is: it has shape [192, 128]"), "{err}");
    assert!(err.contains("1.q_proj is left too"), "{err}");
    let err = sandbox.succeeds("quantize m -o r --scheme fp8 --skip k_proj").err;
    assert!(err.contains("vLLM cannot load this"), "{err}");
    sandbox
        .fails("quantize m -o s --scheme fp8-block --skip o_proj", "--scheme fp8 takes any shape");
    sandbox.fails("quantize m -o s --scheme fp8 --skip o_prj", "--skip o_prj matches no layer");
}

#[test]
fn a_damaged_model_leaves_nothing() {
    let line = "quantize m -o q --scheme mxfp8";
    for value in [f64::NAN, f64::INFINITY] {
        let mut bad = weight(&[2048, 128]);
        bad.set(2047 * 128, &[value]).unwrap();
        for scheme in ["fp8", "fp8-block", "mxfp8", "mxfp4"] {
            model(&[("a.o_proj", weight(&[128, 128])), (UP, bad.clone())]).fails(
                &line.replace("mxfp8", scheme),
                "up_proj.weight: it has a NaN or an infinity",
            );
        }
    }
    model(&[(UP, tensor(F8E4M3, &[4, 32], &[1.0]))]).fails(line, "already quantised");
    let index = "m/model.safetensors.index.json";
    for (name, contents, cause) in [
        ("m/config.json", "{", "cannot read m/config.json"),
        ("m/config.json", r#"{"model_type": "gpt2"}"#, "Conv1D"),
        ("m/1.safetensors", "version https://git-lfs", "Git LFS"),
        (index, r#"{"weight_map": {"a": "../0.safetensors"}}"#, "not in its own folder"),
        (index, r#"{"weight_map": {"a": "0.safetensors"}}"#, "does not have it"),
        (index, r#"{"weight_map": {"a": "9.safetensors"}}"#, "cannot read m/9.safetensors"),
    ] {
        let sandbox = usual();
        fs::write(sandbox.path(name), contents).unwrap();
        sandbox.fails(line, cause);
    }
    usual().fails("quantize m/config.json -o q --scheme fp8", "give the model's folder");
    usual().fails("quantize m -o out --scheme fp8", "cannot write out");
}

/// With the folder `m`, whose one layer is a sparse file of `rows` times 16 KiB.
fn large(rows: usize) -> Sandbox {
    let sandbox = usual();
    let (header, data) = f32_header(&[(&format!("{UP}.weight"), &[rows, 4096])]);
    let mut file = File::create(sandbox.path("m/model.safetensors")).unwrap();
    file.write_all(&header).unwrap();
    file.set_len((header.len() + data) as u64).unwrap();
    sandbox
}

#[test]
fn a_layer_may_be_larger_than_memory() {
    let sandbox = large(1 << 14);
    let mut command =
        sandbox.shell("ulimit -d 65536 && exec $0 quantize m -o q --scheme fp8-block");
    command.env("RAYON_NUM_THREADS", "2");
    assert!(Printed::by(command).out.contains("256.00 MiB became 64.02 MiB"));
}

#[test]
fn a_signal_leaves_no_folder() {
    let sandbox = large(1 << 22);
    let before = names(&sandbox, ".");
    let mut command = sandbox.command("quantize m -o q --scheme fp8");
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    while names(&sandbox, ".") == before {
        assert!(child.try_wait().unwrap().is_none());
    }
    // SAFETY: the call takes no pointer, and the child has not been reaped.
    assert_eq!(unsafe { libc::kill(child.id().cast_signed(), libc::SIGTERM) }, 0);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(names(&sandbox, "."), before);
}

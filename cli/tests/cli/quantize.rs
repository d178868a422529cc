//! `quantize`, on small folders. python/tests/test_checkpoints.py has transformers load its results.

use std::fs;
use std::os::unix::fs::symlink;

use approx::abs_diff_eq;
use ferrotile::DataType::{self, Bf16, E8M0, F4E2M1, F8E4M3, F32, U4};
use ferrotile_suite::{Array, file};
use serde_json::{Value, json};

use crate::{Printed, Sandbox, tensor};

pub const UP: &str = "model.layers.0.mlp.up_proj";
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
    put("config.json", "\u{feff}{\"model_type\": \"llama\"}\r\n".as_bytes());
    for name in ["tokenizer.json", "templates/chat.jinja", "pytorch_model.bin"] {
        put(name, b"other");
    }
    sandbox
}

pub fn usual() -> Sandbox {
    let kept = KEPT.map(|name| (name, weight(&[4, 128])));
    model(&[&[(UP, weight(&[1280, 256]))], &kept[..]].concat())
}

pub fn json_in(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&sandbox.read(name)).unwrap()
}

#[test]
fn each_scheme_has_its_layout_and_the_error_that_it_prints() {
    let schemes: [(_, [(_, DataType); 2], [usize; 2], _); 5] = [
        ("fp8", [("weight", F8E4M3), ("weight_scale", Bf16)], [1, 256], 0.03),
        ("fp8-block", [("weight", F8E4M3), ("weight_scale_inv", F32)], [128, 128], 0.03),
        ("mxfp8", [("weight", F8E4M3), ("weight_scale", E8M0)], [1, 32], 0.03),
        ("mxfp4", [("weight_packed", F4E2M1), ("weight_scale", E8M0)], [1, 32], 0.12),
        ("int4", [("weight_packed", U4), ("weight_scale", Bf16)], [1, 128], 0.105),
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
            if dtype == U4 {
                let codes = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
                return codes.map(|code| f64::from(code) - 8.0).collect();
            }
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
        let is_said = abs_diff_eq!(said / error, 1.0, epsilon = 0.02);
        assert!(error < limit && is_said, "{scheme}: {error}, {said}");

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
fn int4_takes_the_largest_group_that_fits_every_layer() {
    for (width, group) in [(384, 128), (576, 64), (96, 32), (80, 128)] {
        let sandbox = model(&[(UP, weight(&[4, 256])), ("0.o_proj", weight(&[4, width]))]);
        let err = sandbox.succeeds("quantize m -o q --scheme int4").err;
        assert_eq!(err.contains("0.o_proj is left as it is"), width == 80, "{err}");
        let config = &json_in(&sandbox, "q/config.json")["quantization_config"];
        assert_eq!(config["config_groups"]["group_0"]["weights"]["group_size"], group);
    }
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
    let Printed { out, err } = sandbox.succeeds("quantize m -o r --scheme fp8 --skip k_proj");
    assert!(out.contains("quantised 2 layers") && err.contains("1.q_proj is left too"), "{err}");
    sandbox
        .fails("quantize m -o s --scheme fp8-block --skip o_proj", "--scheme fp8 takes any shape");
    sandbox.fails("quantize m -o s --scheme fp8 --skip o_prj", "--skip o_prj matches no layer");
}

/// The layers that a run with `options` quantises, in a model of the `family` with these `layers`.
fn quantised(family: &str, layers: &[&str], options: &str) -> Vec<String> {
    let sandbox = model(&layers.iter().map(|&it| (it, weight(&[128, 128]))).collect::<Vec<_>>());
    fs::write(sandbox.path("m/config.json"), json!({ "model_type": family }).to_string()).unwrap();
    let out = sandbox.succeeds(&format!("quantize m -o q {options}")).out;
    out.lines().filter_map(|line| Some(line.split_once(".weight ")?.0.into())).collect()
}

#[test]
fn layers_that_servers_build_unquantised_are_left() {
    let layers = [
        UP,
        "audio_tower.layers.0.fc1",
        "model.layers.61.eh_proj",
        "model.layers.61.input_proj",
        "model.mtp_layers.0.mlp.up_proj",
        "score.out_proj",
        "out_proj",
    ];
    assert_eq!(quantised("llama", &layers, "--scheme fp8"), [UP]);
}

#[test]
fn a_layers_experts_are_left_together() {
    let layers = ["0.o_proj", "0.experts.0.w1", "0.experts.1.w2", "1.experts.0.w1"];
    let left_in_one = quantised("mixtral", &layers, "--scheme fp8 --skip w2");
    assert_eq!(left_in_one, ["0.o_proj", "1.experts.0.w1"]);
    assert_eq!(quantised("mixtral", &layers, "--scheme mxfp8"), ["0.o_proj"]);
}

#[test]
fn a_stack_gives_the_bytes_that_its_experts_give_one_by_one() {
    // A stack that is stored by columns is then read in more than one piece.
    let (n, k) = (1040, 64);
    let values = weight(&[4 * n, k]).values().unwrap();
    let run = |family: &str, tensors: &[(String, Array)]| {
        let sandbox = model(&[]);
        let contents = file::serialize(tensors.iter().map(|(name, it)| (&**name, it))).unwrap();
        fs::write(sandbox.path("m/model.safetensors"), contents).unwrap();
        fs::write(sandbox.path("m/config.json"), json!({ "model_type": family }).to_string())
            .unwrap();
        sandbox.succeeds("quantize m -o q --scheme mxfp4");
        sandbox.tensors("q/model.safetensors")
    };
    let layers = ["0.gate", "0.up", "1.gate", "1.up"].into_iter().zip(values.chunks(n * k));
    let layers = layers
        .map(|(name, it)| (format!("0.experts.{name}_proj.weight"), tensor(Bf16, &[n, k], it)));
    let expected = run("qwen3_moe", &layers.collect::<Vec<_>>());

    let stack = |dims: &[usize], values: &[f64]| {
        [("0.experts.gate_up_proj".into(), tensor(Bf16, dims, values))]
    };
    assert!(run("qwen3_moe", &stack(&[2, 2 * n, k], &values)) == expected);
    let by_columns =
        values.chunks(2 * n * k).flat_map(|it| (0..k).flat_map(|at| it[at..].iter().step_by(k)));
    let transposed = stack(&[2, k, 2 * n], &by_columns.copied().collect::<Vec<_>>());
    assert!(run("llama4_text", &transposed) == expected);
    let blocks = run("gpt_oss", &transposed);
    assert_eq!(blocks.len(), 2);
    for (at, (_, found)) in blocks.iter().enumerate() {
        assert!(expected[at..].iter().step_by(2).flat_map(|it| &it.1.bytes).eq(&found.bytes));
    }
}

#[test]
fn what_is_not_known_to_load_is_refused_by_name() {
    let sandbox = model(&[UP, "0.experts.0.w2"].map(|name| (name, weight(&[128, 128]))));
    let llava = |text| json!({ "model_type": "llava", "text_config": { "model_type": text } });
    for (config, options, cause) in [
        (json!({}), "fp8", "has no model_type"),
        (json!({ "model_type": "home_made" }), "fp8", "the family home_made is not known"),
        (json!({ "model_type": "gpt2" }), "fp8", "the family gpt2 is not known"),
        (llava("gpt2"), "fp8", "the family gpt2 is not known"),
        (json!({ "model_type": "falcon" }), "int4", "as int4: use fp8 or mxfp8"),
        (json!({ "model_type": "llama", "dtype": "float16" }), "mxfp8", "is in float16"),
        (json!({ "model_type": "llama", "torch_dtype": "float32" }), "mxfp4", "is in float32"),
        (json!({ "model_type": "mixtral" }), "mxfp4 --skip w2", "0.experts cannot be left"),
        (llava("mixtral"), "mxfp4 --skip w2", "0.experts cannot be left"),
    ] {
        fs::write(sandbox.path("m/config.json"), config.to_string()).unwrap();
        sandbox.fails(&format!("quantize m -o q --scheme {options}"), cause);
    }
    model(&[(UP, tensor(F32, &[4, 32], &[1.0]))])
        .fails("quantize m -o q --scheme mxfp4", "is in float32");
}

#[test]
fn a_damaged_model_leaves_nothing() {
    let line = "quantize m -o q --scheme mxfp8";
    for value in [f64::NAN, f64::INFINITY] {
        let mut bad = weight(&[2048, 128]);
        bad.set(2047 * 128, &[value]).unwrap();
        for scheme in ["fp8", "fp8-block", "mxfp8", "mxfp4", "int4"] {
            model(&[("a.o_proj", weight(&[128, 128])), (UP, bad.clone())]).fails(
                &line.replace("mxfp8", scheme),
                "up_proj.weight: the weight has a NaN or an infinity",
            );
        }
    }
    model(&[(UP, tensor(F8E4M3, &[4, 32], &[1.0]))]).fails(line, "already quantised");
    let index = "m/model.safetensors.index.json";
    for (name, contents, cause) in [
        ("m/config.json", "{", "cannot read m/config.json"),
        ("m/config.json", "[]", "expected object"),
        ("m/adapter_config.json", "{}", "merge_and_unload"),
        ("m/1.safetensors", "version https://git-lfs", "Git LFS"),
        (index, r#"{"weight_map": {"a": "../0.safetensors"}}"#, "not in its own folder"),
        (index, "{}", "has no weight_map"),
        (index, r#"{"weight_map": {"a": "9.safetensors"}}"#, "cannot read m/9.safetensors"),
    ] {
        let sandbox = usual();
        fs::write(sandbox.path(name), contents).unwrap();
        sandbox.fails(line, cause);
    }
    usual().fails("quantize m/config.json -o q --scheme fp8", "give the model's folder");
    usual().fails("quantize m -o out --scheme fp8", "cannot write out");
}

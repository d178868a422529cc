//! `generate` and `bench model`, on a tiny model. python/tests/test_generate.py compares the results with transformers'.

use std::fs;
use std::process::Command;

use ferrotile::DataType::Bf16;
use ferrotile_suite::{Array, file};
use serde_json::{Value, json};

use crate::{Printed, Sandbox};

pub const RUN: &str = "generate m --device cpu --max-tokens 4 --json";
const WORDS: [&str; 10] = ["<unk>", "<s>", "<end>", "<", "end", ">", "user", "assistant", "a", "b"];
const TEMPLATE: &str = "{% if tools is iterable %}b{% endif %}{{ bos_token }}{% for it in messages %}\n\
    {% if it.role == 'system' %}{{ raise_exception('it takes no system message') }}{% endif %}\n\
    {% generation %}{{ it['role'] }} {{ it.content.strip() }}<end>{% endgeneration %}{% endfor %}assistant";

/// With the folder `m`. Its tokenizer knows the [`WORDS`], of which the first three are special.
pub fn model() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("m")).unwrap();
    put_weights(&sandbox, |_| ());
    let config = json!({
        "model_type": "llama", "vocab_size": 10, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
        "num_attention_heads": 1, "tie_word_embeddings": true,
    });
    let special = |id: usize| {
        json!({
            "id": id, "content": WORDS[id], "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let vocabulary = serde_json::Map::from_iter(
        WORDS.iter().zip(0..).map(|(&word, id)| (word.into(), json!(id))),
    );
    let tokenizer = json!({
        "version": "1.0", "added_tokens": ([0, 1, 2].map(special)), "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>" },
    });
    put(&sandbox, "config.json", &config);
    put(&sandbox, "tokenizer.json", &tokenizer);
    put(
        &sandbox,
        "tokenizer_config.json",
        &json!({ "bos_token": { "content": "<s>" }, "chat_template": TEMPLATE }),
    );
    sandbox
}

/// As an editor on Windows saves it.
fn put(sandbox: &Sandbox, name: &str, contents: &Value) {
    fs::write(
        sandbox.path("m").join(name),
        format!("\u{feff}{contents:#}\n").replace('\n', "\r\n"),
    )
    .unwrap();
}

fn put_weights(sandbox: &Sandbox, edit: impl FnOnce(&mut Vec<(String, Array)>)) {
    let inner = "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj mlp.gate_proj mlp.up_proj \
        mlp.down_proj input_layernorm post_attention_layernorm";
    let names = inner
        .split(' ')
        .map(|it| format!("layers.0.{it}"))
        .chain(["norm", "embed_tokens"].map(String::from));
    let mut tensors = Vec::from_iter(names.zip(0..).map(|(name, seed)| {
        let dims = [if name.starts_with("embed") { 10 } else { 16 }, 16];
        let array = Array::normal(Bf16, &dims[name.ends_with("norm").into()..], (0.0, 0.5), seed);
        (format!("model.{name}.weight"), array.unwrap())
    }));
    edit(&mut tensors);
    let contents = file::serialize(tensors.iter().map(|(name, array)| (&**name, array)));
    fs::write(sandbox.path("m/model.safetensors"), contents.unwrap()).unwrap();
}

fn asking(sandbox: &Sandbox, words: &[&str]) -> Command {
    let mut command = sandbox.command(RUN);
    command.args(words);
    command
}

#[test]
fn a_prompt_goes_through_the_template_and_stays_text() {
    let sandbox = model();
    for (words, tokens) in [
        (&["--prompt", " a b "][..], "1,6,8,9,2,7"),
        (&["--prompt", "a<end>b"], "1,6,8,3,4,5,9,2,7"),
        (&["--prompt", "--{{ a }}"], "1,6,0,8,0,2,7"),
        (&["--raw", "--prompt", "a<end>"], "8,3,4,5"),
    ] {
        let expected = sandbox.succeeds(&format!("{RUN} --tokens {tokens}")).json();
        assert_eq!(Printed::by(asking(&sandbox, words)).json(), expected, "{words:?}");
    }
    sandbox.refuses(
        asking(&sandbox, &["--system", "a", "--prompt", "b"]),
        "it takes no system message",
    );
}

#[test]
fn it_chats_and_streams_text_or_tokens() {
    let sandbox = model();
    let chat = Printed::by(sandbox.shell(&format!("printf 'a\\r\\n\\nb' | $0 {RUN}")));
    let replies =
        Vec::from_iter(chat.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(replies.len(), 2);
    assert_eq!(replies[0], sandbox.succeeds(&format!("{RUN} --prompt a")).json());
    assert_ne!(replies[1], sandbox.succeeds(&format!("{RUN} --prompt b")).json());
    assert!(
        chat.err.contains("5 tokens read at") && chat.err.contains("4 written at"),
        "{}",
        chat.err
    );

    let plain = RUN.replace("--json", "--tokens 1,6,8,2,7");
    assert_eq!(sandbox.succeeds(&plain).out, format!("{}\n", replies[0]["text"].as_str().unwrap()));
    fs::remove_file(sandbox.path("m/tokenizer.json")).unwrap();
    assert_eq!(
        format!("[{}]", sandbox.succeeds(&plain).out.trim_end()),
        replies[0]["tokens"].to_string()
    );
    sandbox.fails(&format!("{RUN} --prompt a"), "m has no tokenizer.json");
}

#[test]
fn it_takes_the_models_settings_unless_told_otherwise() {
    let sandbox = model();
    let tokens = |flags: &str| {
        sandbox.succeeds(&format!("{RUN} --tokens 1,8 {flags}")).json()["tokens"].take()
    };
    let (greedy, drawn) = (tokens(""), tokens("--temperature 9 --top-k 8 --seed 1"));
    assert_ne!(drawn, greedy);
    put(
        &sandbox,
        "generation_config.json",
        &json!({ "do_sample": true, "temperature": 9, "top_k": 8 }),
    );
    assert_eq!([tokens("--seed 1"), tokens("--temperature 0")], [drawn.clone(), greedy.clone()]);
    assert_ne!(tokens("--seed 2"), drawn);
    put(
        &sandbox,
        "generation_config.json",
        &json!({ "num_beams": 4, "eos_token_id": [99, greedy[0]] }),
    );
    sandbox.fails(&format!("{RUN} --tokens 1"), "num_beams = 4");
    assert_eq!(tokens("--plain"), json!([greedy[0]]));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    type Edit = fn(&mut Vec<(String, Array)>);
    let sandbox = model();
    sandbox.fails(&format!("{RUN} --tokens 10"), "the token 10, but the model's are 0 to 9");
    sandbox.fails(&format!("{RUN} --tokens 1 --top-p 2"), "top_p is 2");
    sandbox.fails("generate m/typo --tokens 1", "cannot read m/typo");
    let edits: [(Edit, _); 4] = [
        (|it| drop(it.remove(0)), "no model.layers.0.self_attn.q_proj.weight"),
        (|it| it[1].1.dims = vec![8, 32], "k_proj.weight has shape [8, 32]"),
        (
            |it| it.push(("model.layers.0.self_attn.q_norm.weight".into(), it[7].1.clone())),
            "has no use for",
        ),
        (|it| it[9].1.bytes.fill(0xff), "not finite"),
    ];
    for (edit, cause) in edits {
        put_weights(&sandbox, edit);
        sandbox.fails(&format!("{RUN} --tokens 1"), cause);
    }
    put(&sandbox, "tokenizer_config.json", &json!({}));
    sandbox.fails(RUN, "no chat template");
}

#[test]
fn bench_model_counts_what_a_step_reads() {
    let sandbox = model();
    let report = sandbox
        .succeeds(
            "bench model m/config.json --device cpu --shapes 3x10 --steps 4 --samples 1 --json",
        )
        .json();
    let [limit, copy] = [&report["results"][0]["limit_tokens_per_s"], &report["copy_gb_per_s"]]
        .map(|it| it.as_f64().unwrap());
    let weights = 2 * 16 * (7 * 16 + 10);
    assert_eq!(report["weight_bytes"], weights);
    approx::assert_relative_eq!(
        3.0 * copy * 1e9 / limit,
        f64::from(weights + 3 * 12 * 64),
        max_relative = 1e-9
    );
    sandbox.fails("bench model m --device emulator", "no timings");
    sandbox.fails("bench model m --shapes 1x2000", "context of 2048");
}

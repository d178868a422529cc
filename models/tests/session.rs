//! Generation with random weights, on the CPU and the emulator, or on the device that `FERROTILE_DEVICE` names.
//! python/tests/test_generate.py compares each family with transformers.

use anyhow::{Result, bail};
use ferrotile::{Device, DeviceId, Sampling, WeightFormat};
use ferrotile_models::{Config, Finish, Model, Output, Prompt, Session, Settings};
use serde_json::{Value, json};

const DRAWS: Sampling =
    Sampling { repetition_penalty: 1.2, temperature: 0.9, top_k: 40, top_p: 0.95, min_p: 0.0 };

fn devices() -> Result<Vec<Device>> {
    let named = std::env::var("FERROTILE_DEVICE").ok().filter(|it| !it.is_empty());
    let ids = named
        .map(|it| it.parse())
        .transpose()?
        .map_or(vec![DeviceId::Cpu, DeviceId::Emulator], |it| vec![it]);
    ids.into_iter().map(|id| Ok(Device::open(id)?)).collect()
}

fn config(changes: &Value) -> Result<Config> {
    let mut json = json!({
        "model_type": "llama", "vocab_size": 101, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
        "num_attention_heads": 2, "num_key_value_heads": 1, "num_local_experts": 4, "num_experts_per_tok": 2,
        "max_position_embeddings": 8192, "sliding_window": 9,
    });
    changes.as_object().into_iter().flatten().for_each(|(key, value)| json[key] = value.clone());
    Config::from_json(&json.to_string())
}

fn llama(device: &Device) -> Result<Model> {
    Model::random(&config(&json!({}))?, device, &|_| ())
}

fn prompt(len: usize, seed: u64) -> Prompt {
    let mut random = fastrand::Rng::with_seed(seed);
    Prompt { tokens: (0..len).map(|_| random.u32(..101)).collect(), seed }
}

fn drawing(max_tokens: usize) -> Settings {
    Settings { sampling: DRAWS, max_tokens, stop: Vec::new() }
}

fn generate(session: &mut Session<'_>, prompts: &[Prompt], settings: &Settings) -> Result<Output> {
    let mut streamed = vec![Vec::new(); prompts.len()];
    let output = session.generate(prompts, settings, |at, token| {
        streamed[at].push(token);
        Ok(())
    })?;
    assert!(output.replies.iter().map(|it| &it.tokens).eq(&streamed));
    Ok(output)
}

#[test]
fn a_reply_has_the_same_bits_in_any_batch() -> Result<()> {
    let [dense, mixture] =
        ["gemma2", "gpt_oss"].map(|it| config(&json!({ "model_type": it, "head_dim": 32 })));
    let configs = [dense?, mixture?.quantized(WeightFormat::Int4)?];
    let prompts = [prompt(62, 1), prompt(1, 2), prompt(7, 3), prompt(7, 4)];
    for (device, config) in
        devices()?.iter().flat_map(|device| configs.iter().map(move |it| (device, it)))
    {
        let model = Model::random(config, device, &|_| ())?;
        let together = generate(&mut Session::new(&model), &prompts, &drawing(5))?.replies;
        for (prompt, expected) in prompts.chunks(1).zip(together.chunks(1)) {
            assert_eq!(generate(&mut Session::new(&model), prompt, &drawing(5))?.replies, expected);
        }
    }
    Ok(())
}

#[test]
fn a_reply_ignores_chunks_recordings_and_what_the_cache_held() -> Result<()> {
    // The emulator would take minutes.
    let model = llama(&devices()?[0])?;
    let (mut session, start) = (Session::new(&model), prompt(3, 7));
    let whole =
        generate(&mut session, &[start.clone(), prompt(600, 8)], &drawing(4200))?.replies.remove(0);
    let later = [Prompt { tokens: [&start.tokens, &whole.tokens[..4190]].concat(), ..start }];
    for (session, prefilled) in [(&mut Session::new(&model), 4193), (&mut session, 1)] {
        let output = generate(session, &later, &drawing(10))?;
        assert_eq!(
            (output.prefilled, &output.replies[0].tokens[..]),
            (prefilled, &whole.tokens[4190..])
        );
        assert_eq!(output.replies[0].logprobs, whole.logprobs[4190..]);
    }
    Ok(())
}

#[test]
fn each_reply_ends_for_its_own_reason() -> Result<()> {
    for device in devices()? {
        let model =
            Model::random(&config(&json!({ "max_position_embeddings": 12 }))?, &device, &|_| ())?;
        let (mut session, prompts) =
            (Session::new(&model), [prompt(2, 1), prompt(10, 2), prompt(3, 3)]);
        let free = generate(&mut session, &prompts, &drawing(5))?.replies;
        let settings = Settings { stop: vec![free[0].tokens[2]], ..drawing(5) };
        let ends = generate(&mut session, &prompts, &settings)?
            .replies
            .into_iter()
            .map(|it| (it.tokens.len(), it.finish));
        assert_eq!(
            Vec::from_iter(ends),
            [(3, Finish::Stop), (2, Finish::Context), (5, Finish::Length)]
        );
        assert!(session.generate(&prompts, &drawing(5), |_, _| bail!("enough")).is_err());
        assert_eq!(generate(&mut session, &prompts, &drawing(5))?.replies, free);
        assert!(generate(&mut session, &prompts, &drawing(0))?.replies[0].tokens.is_empty());
    }
    Ok(())
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    let error =
        format!("{:#}", outcome.err().unwrap_or_else(|| panic!("a bad {cause:?} was accepted")));
    assert!(error.contains(cause), "{error:?} does not mention {cause:?}");
}

#[test]
fn bad_prompts_are_refused() -> Result<()> {
    let model = llama(&devices()?[0])?;
    let prompts =
        [(vec![], "no tokens"), (vec![101], "the token 101"), (vec![0; 8192], "context of 8192")];
    for (tokens, cause) in prompts {
        assert_refused(
            generate(&mut Session::new(&model), &[Prompt { tokens, seed: 0 }], &drawing(1)),
            cause,
        );
    }
    Ok(())
}

#[test]
fn what_is_not_implemented_or_will_not_fit_is_refused_by_name() -> Result<()> {
    let device = Device::open(DeviceId::Emulator)?;
    for (changes, cause) in [
        (json!({ "model_type": "mamba" }), "model_type = \"mamba\""),
        (json!({ "architectures": ["LlamaForSequenceClassification"] }), "does not generate text"),
        (json!({ "rope_scaling": { "rope_type": "longrope" } }), "rope_type = \"longrope\""),
        (json!({ "rope_scaling": { "type": "linear" } }), "factor is not given"),
        (json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor = 0.5"),
        (json!({ "hidden_act": "relu" }), "hidden_act = \"relu\""),
        (json!({ "head_dim": 20 }), "head_dim = 20"),
        (json!({ "hidden_size": "wide" }), "hidden_size cannot be \"wide\""),
        (json!({ "num_key_value_heads": 0 }), "num_key_value_heads = 0"),
        (
            json!({ "model_type": "qwen3", "layer_types": ["linear_attention"] }),
            "\"linear_attention\"",
        ),
        (
            json!({ "model_type": "gemma3_text", "use_bidirectional_attention": true }),
            "only causal",
        ),
        (json!({ "quantization_config": { "quant_method": "hqq" } }), "hqq"),
        (
            json!({ "hidden_size": 1 << 14, "head_dim": 64, "vocab_size": 1 << 20 }),
            "64.05 GiB, and emulator has 32.00 GiB",
        ),
    ] {
        assert_refused(config(&changes).and_then(|it| Model::random(&it, &device, &|_| ())), cause);
    }
    let wide = json!({ "num_attention_heads": 64, "num_key_value_heads": 64, "head_dim": 256 });
    let model = Model::random(&config(&wide)?, &device, &|_| ())?;
    let prompts = vec![prompt(8000, 0); 40];
    assert_refused(
        generate(&mut Session::new(&model), &prompts, &drawing(1)),
        "320000 tokens takes 39.06 GiB",
    );
    Ok(())
}

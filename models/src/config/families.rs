//! What the families differ in.

/// The settings that every family has, with transformers' defaults. A family's own come before them.
pub(super) const SETTINGS: &str = r#"{
    "vocab_size": null, "hidden_size": null, "intermediate_size": null, "num_hidden_layers": null,
    "num_attention_heads": null, "num_key_value_heads": null, "head_dim": null, "rms_norm_eps": 1e-6,
    "max_position_embeddings": 32768, "original_max_position_embeddings": null, "tie_word_embeddings": false,
    "rope_theta": 1e4, "rope_scaling": null, "rope_parameters": null, "partial_rotary_factor": null, "is_causal": true
}"#;

#[derive(Clone, Copy)]
pub(crate) struct Family {
    /// Its `model_type`.
    pub name: &'static str,
    /// Those that it adds or changes. As in transformers, any other in a config.json means nothing.
    pub settings: &'static str,
    /// Without `layer_types`, all but the last of each so many layers have a window.
    pub period: Option<usize>,
    /// Whether each head of q and k is normalised.
    pub has_head_norms: bool,
    pub has_sinks: bool,
    /// Gemma scales its embeddings, adds 1 to its norms' weights, and normalises each branch's result too.
    pub is_gemma: bool,
    /// The ends of the names of the layers that usually have a bias. A checkpoint says for itself.
    pub biases: &'static [&'static str],
}

const LLAMA: Family = Family {
    name: "llama",
    settings: r#"{"hidden_act": "silu", "max_position_embeddings": 2048}"#,
    period: None,
    has_head_norms: false,
    has_sinks: false,
    is_gemma: false,
    biases: &[],
};

pub(super) const FAMILIES: [Family; 9] = [
    LLAMA,
    Family {
        name: "mistral",
        settings: r#"{
            "hidden_act": "silu", "num_key_value_heads": 8, "max_position_embeddings": 131072,
            "sliding_window": 4096, "layer_types": null
        }"#,
        ..LLAMA
    },
    Family {
        name: "mixtral",
        settings: r#"{
            "hidden_act": "silu", "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
            "rope_theta": 1e6, "sliding_window": null, "num_local_experts": 8, "num_experts_per_tok": 2
        }"#,
        ..LLAMA
    },
    Family {
        name: "qwen2",
        settings: r#"{
            "hidden_act": "silu", "num_key_value_heads": 32,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28, "layer_types": null
        }"#,
        biases: &["q_proj", "k_proj", "v_proj"],
        ..LLAMA
    },
    Family {
        name: "qwen3",
        settings: r#"{
            "hidden_act": "silu", "num_key_value_heads": 32, "head_dim": 128,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28, "layer_types": null
        }"#,
        has_head_norms: true,
        ..LLAMA
    },
    Family {
        name: "qwen3_moe",
        settings: r#"{
            "hidden_act": "silu", "num_key_value_heads": 4, "use_sliding_window": false, "sliding_window": 4096,
            "num_experts": 128, "num_local_experts": null, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
            "norm_topk_prob": false, "decoder_sparse_step": 1, "mlp_only_layers": null
        }"#,
        has_head_norms: true,
        ..LLAMA
    },
    Family {
        name: "gemma2",
        settings: r#"{
            "hidden_activation": "gelu_pytorch_tanh", "num_key_value_heads": 4, "head_dim": 256,
            "max_position_embeddings": 8192, "tie_word_embeddings": true, "query_pre_attn_scalar": 256,
            "sliding_window": 4096, "layer_types": null, "use_bidirectional_attention": false,
            "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0
        }"#,
        period: Some(2),
        is_gemma: true,
        ..LLAMA
    },
    Family {
        name: "gemma3_text",
        settings: r#"{
            "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "hidden_activation": "gelu_pytorch_tanh", "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "max_position_embeddings": 131072, "tie_word_embeddings": true, "query_pre_attn_scalar": 256,
            "sliding_window": 4096, "sliding_window_pattern": 6, "layer_types": null, "use_bidirectional_attention": false,
            "rope_theta": 1e6, "rope_local_base_freq": 1e4, "final_logit_softcapping": null
        }"#,
        has_head_norms: true,
        is_gemma: true,
        ..LLAMA
    },
    Family {
        name: "gpt_oss",
        settings: r#"{
            "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
            "sliding_window": 128, "layer_types": null, "rope_theta": 1.5e5,
            "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096},
            "num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7.0
        }"#,
        period: Some(2),
        has_sinks: true,
        biases: &["_proj", "router"],
        ..LLAMA
    },
];

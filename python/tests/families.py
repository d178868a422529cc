"""A tiny random model of any of transformers' families, and inputs that it takes.

for family, name in families("AutoModelForCausalLM").items():
    model = build(family, name, torch.bfloat16)
    result = outputs(model, inputs(model))
"""

import copy
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

LAYERS, WIDTH, HEAD, VOCABULARY, TOKENS = 2, 128, 64, 256, 12
MOST_PARAMETERS = 100_000_000

# A setting whose name matches is cut down to this. The widths suit blocks of 128 x 128.
DEPTH = r"(.*_)?(n|num)_(.*_)?layers?|(.*_)?depth|(en|de)coder_layers|num_self_attends_per_block"
SIZES = {
    r"(.*_)?vocab(_size)?(_.*)?|vocabulary_size|num_(.*_)?labels": VOCABULARY,
    r"(.*_)?(n|num)_(.*_)?heads?|(.*_)?attention_heads|num_query_groups": WIDTH // HEAD,
    r"(.*_)?(head_dim|head_size|d_kv|d_head|kv_channels|dim_head)": HEAD,
    r"(.*_)?(intermediate|ffn|ff|inner|mlp|feed_?forward)(_.*)?_(size|dim)(_.*)?|d_?ff": WIDTH,
    r"(.*_)?(hidden_size|hidden_dim|d_model|embed_dim|embedding_(size|dim)|lora_rank)": WIDTH,
    r"n_embd|[nd]_inner|dim|dim_ff|emb_dim|adapter_(in|out)put_size": WIDTH,
    r"(.*_)?(project.*|output|condition|adapter_in|adapter_out)_dim": WIDTH,
    r"lru_width|d_latents|upsample_groups|codebook_(dim|size)|.*_hidden_dimension": WIDTH,
    r"(.*_)?(experts_per_tok(en)?|active_experts|selected_experts)|moe_(top_?)?k|top_k.*": 2,
    r"(.*_)?(n|num)_(.*_)?experts|num_filters": 4,
    r"n_groups?|num_group|topk_group|first_k_dense_replace|num_dense_layers": 1,
    r"(mamba_)?chunk_size|(.*_)?(d_state|state_size)|rotary_dim|index_topk": 16,
    r"upsample_initial_channel": 64,
    r"base_channels|max_source_positions": 32,
    r"max_position_embeddings": 2048,
    r"num_kv_shared_layers": 0,
}

# These are filled in where a default leaves them out.
UNSET = {
    "head_dim": HEAD,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "pad_token_id": 0,
    "sliding_window": 64,
}

MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 64}
HYBRID = ["linear_attention", "hybrid", "hybrid"]
ROPE = {"rope_type": "default", "rope_theta": 1e4}
MROPE = {"rope_parameters": ROPE | {"mrope_section": [12, 12, 8]}}
TIMM = {"architecture": "test_vit", "model_args": {"embed_dim": WIDTH}}
VISION_START = {"vision_start_token_id": 200}
IMAGE_TOKENS = {"vocabulary_map": {"<image>": 255, "<|extra_200|>": 254, "IMGIMGAZ": 253}}
EXPERTS = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": WIDTH}

# What a family needs beside that, to be valid and have every kind of layer. So does a nested one.
SETTINGS: dict[str, dict[str, Any]] = {
    "align_vision_model": {"depth_coefficient": 0.1, "width_coefficient": 0.25, "hidden_dim": 320},
    "apertus1p5": {"image_token_offset": 0, "audio_token_offset": WIDTH},
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "blt_local_decoder": {"hidden_size_global": WIDTH},
    "blt_local_encoder": {"hidden_size_global": WIDTH},
    "bloom": {"hidden_size": WIDTH},
    "chameleon": IMAGE_TOKENS,
    "cohere_compass_text": {"rope_parameters": {"full_attention": MROPE["rope_parameters"]}},
    "cosmos3_edge_text": MROPE,
    "d_fine": {"head_dim": HEAD},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"], "num_hidden_layers": 2},
    "deimv2": {"head_dim": HEAD},
    "diffusion_gemma_text": EXPERTS,
    "dory": {"n_input_layers": 2, "n_recurrent_layers": 2, "n_output_layers": 2}
    | {"num_hidden_layers": 6, "layer_types": ["sliding_attention", "mlp"] * 3},
    "dots3_note_text": {"head_dim": 2 * HEAD, "per_layer_config": {}},
    "emu3": IMAGE_TOKENS,
    "ernie4_5_vl_moe_text": MROPE,
    "falcon_h1": MAMBA | {"mamba_d_ssm": 256},
    "fun_asr_nano": {"adaptor_config": {"hidden_size": WIDTH, "intermediate_size": WIDTH // 4}},
    "gemma3": {"mm_tokens_per_image": 16},
    "gemma3n_vision": TIMM,
    "gemma4_text": EXPERTS,
    "glm4v_moe_text": {"rope_parameters": ROPE | {"mrope_section": [4, 6, 6]}},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"}
    | {"spatial_target_layers": [1]},
    "granitemoehybrid": MAMBA
    | {"layer_types": ["linear_attention", "full_attention"], "num_hidden_layers": 2},
    "hiera": {"embed_dim_multiplier": 2.0, "num_layers": 4},
    "hunyuan_vl_text": {"rope_parameters": ROPE | {"mrope_section": [8] * 4}},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1, "index_layers": [1], "mlp_only_layers": [0]}
    | {"kv_source_layers": [0, 1]},
    "layoutlmv3": {"coordinate_size": 16, "shape_size": 32},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
    "lilt": {"hidden_size": 3 * WIDTH, "channel_shrink_ratio": 3},
    "longcat_flash": {"qk_head_dim": 2 * HEAD},
    "mamba2": {"num_heads": WIDTH, "head_dim": 2, "state_size": 64},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "mistral4": {"head_dim": 2 * HEAD},
    "moonshine_streaming": {"num_key_value_heads": 2},
    "paddleocr_vl_text": MROPE,
    "qwen2_5_omni_text": MROPE,
    "qwen2_5_omni_thinker": VISION_START,
    "qwen2_5_vl_text": MROPE,
    "qwen2_vl_text": MROPE,
    "qwen3_omni_moe": {"enable_audio_output": False},
    "qwen3_omni_moe_thinker": VISION_START,
    "qwen4_exp_text": {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": HEAD}
    | {"indexer_budget": 16, "indexer_compress_ratio": 4},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {"axial_pos_embds_dim": [64, 64]},
    "swin2sr": {"image_size": 16},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "timm_wrapper": TIMM,
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": HYBRID, "num_hidden_layers": 3}
    | {"attention_hidden_size": 2 * WIDTH, "attention_head_dim": WIDTH},
    "zamba2": {"mamba_headdim": WIDTH, "attention_hidden_size": 2 * WIDTH, "kv_channels": HEAD}
    | {"attention_head_dim": WIDTH, "layers_block_type": HYBRID, "num_hidden_layers": 3}
    | {"hybrid_layer_ids": [1, 2]},
}

# What a family's configuration cannot be made without.
REQUIRED: dict[str, dict[str, Any]] = {
    "autoformer": {"prediction_length": 4, "d_model": WIDTH},
    "encoder-decoder": {
        "encoder": {"model_type": "bert"},
        "decoder": {"model_type": "bert", "is_decoder": True, "add_cross_attention": True},
    },
    "gemma4_assistant": {
        "text_config": {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    },
    "gemma4": {"text_config": {"enable_moe_block": True}, "vision_config": {}, "audio_config": {}},
    "gemma4_text": {"enable_moe_block": True},
    "informer": {"prediction_length": 4, "d_model": WIDTH},
    "speech-encoder-decoder": {
        "encoder": {"model_type": "wav2vec2"},
        "decoder": {"model_type": "mbart"},
    },
    "time_series_transformer": {"prediction_length": 4, "d_model": WIDTH},
    "vision-encoder-decoder": {
        "encoder": {"model_type": "vit"},
        "decoder": {"model_type": "trocr"},
    },
}

# A family's first class is the one that its checkpoints most often have.
USUAL = "IMAGE_TEXT_TO_TEXT MULTIMODAL_LM SPEECH_SEQ_2_SEQ SEQ_TO_SEQ_CAUSAL_LM MASKED_LM CAUSAL_LM"

# Families that no auto class lists, though one saves them.
UNLISTED = {
    "emu3_text_model": "Emu3ForCausalLM",
    "mllama_text_model": "MllamaForCausalLM",
    "musicgen_decoder": "MusicgenForCausalLM",
    "musicgen_melody_decoder": "MusicgenMelodyForCausalLM",
}


def families(auto: str) -> dict[str, str]:
    """Each family that an auto class takes, with the name of its own class."""
    names = getattr(transformers, auto)._model_mapping._model_mapping
    return {family: it if isinstance(it, str) else it[0] for family, it in names.items()}


def classes() -> dict[str, list[str]]:
    """Every family, with the names of all its classes, the usual one first."""
    tables = [f"MODEL_FOR_{kind}_MAPPING_NAMES" for kind in USUAL.split()]
    tables += [it for it in vars(modeling_auto) if re.fullmatch("MODEL_FOR.*_NAMES", it)]
    found: dict[str, dict[str, None]] = {}
    for table in [*tables, "MODEL_MAPPING_NAMES"]:
        for family, names in getattr(modeling_auto, table).items():
            names = [names] if isinstance(names, str) else names
            found.setdefault(family, {}).update(dict.fromkeys(names))
    found |= {family: {name: None} for family, name in UNLISTED.items()}
    found["shieldgemma2"].pop("Gemma3ForConditionalGeneration")  # It has other names.
    return {family: list(names) for family, names in sorted(found.items())}


def shrink(settings: dict[str, Any], tokens: dict[int, int], is_shallow: bool) -> dict[str, Any]:
    """Special tokens keep apart, by the new numbers in `tokens`."""
    depths = {key: it for key, it in settings.items() if re.fullmatch(DEPTH, str(key))}
    depths = {key: it for key, it in depths.items() if type(it) is int and it > LAYERS}
    settings = settings.copy()
    if is_shallow and depths and "depths" not in settings:
        depth = max(depths.values())
        lists = {key: it for key, it in settings.items() if type(it) is list and len(it) == depth}
        # One layer of each kind is kept.
        kinds = [
            str([it[at] for it in lists.values() if type(it[0]) is str]) for at in range(depth)
        ]
        kept = sorted({0, *map(kinds.index, kinds)})
        kept = kept if len(kept) >= LAYERS else list(range(LAYERS))
        settings |= dict.fromkeys(depths, len(kept))
        settings |= {key: [it[at] for at in kept] for key, it in lists.items()}
        if own := {int(at): it for at, it in settings.get("per_layer_config", {}).items()}:
            settings["per_layer_config"] = {
                new: own[at] for new, at in enumerate(kept) if at in own
            }
        if stages := len(settings.get("out_indices") or ()):
            settings |= dict.fromkeys(depths, max(stages, LAYERS))
            settings |= {"out_features": None, "out_indices": list(range(1, stages + 1))}
            settings.pop("stage_names", None)

    def cut(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return shrink(value, tokens, is_shallow)
        if isinstance(value, list | tuple):
            if key.endswith("depths"):
                return [1] * len(value)
            return [cut(key, it) for it in value]
        if type(value) is not int:
            return UNSET.get(key) if value is None else value
        if re.search("token(_id|_index)s?$|_idx$", key) and value >= VOCABULARY:
            return tokens.setdefault(value, VOCABULARY - 1 - len(tokens))
        limit = next((it for name, it in SIZES.items() if re.fullmatch(name, key)), value)
        return limit if value > limit or (limit == WIDTH and value > HEAD) else value

    small = {key: cut(str(key), value) for key, value in settings.items()}
    if type(small.get("image_size")) is type(small.get("patch_size")) is int:
        small["image_size"] = min(small["image_size"], max(64, 8 * small["patch_size"]))
    return small | copy.deepcopy(SETTINGS.get(settings.get("model_type", ""), {}))


def configure(family: str, name: str, **settings: Any) -> Any:
    """The tiny configuration for the class `name`, which may take only a part of its family's."""
    kind, model = transformers.CONFIG_MAPPING[family], getattr(transformers, name)
    default = kind(**copy.deepcopy(REQUIRED.get(family, {}))).to_dict()

    def attempt(is_shallow: bool) -> Any:
        config = kind.from_dict(shrink(default, {}, is_shallow) | settings)
        parts = (getattr(config, it, None) for it in kind.sub_configs)
        config = next((it for it in parts if type(it) is model.config_class), config)
        with torch.device("meta"):
            count = model._from_config(copy.deepcopy(config)).num_parameters()
        if count > MOST_PARAMETERS:
            raise ValueError(f"{family} still has {count} parameters")
        return config

    with suppress(Exception):
        return attempt(is_shallow=True)
    # Some settings name a layer by its number.
    return attempt(is_shallow=False)


def build(family: str, name: str, dtype: torch.dtype = torch.float32, **settings: Any) -> Any:
    """In eval mode. No parameter has its initial value, since zeros and ones would hide faults."""
    config = configure(family, name, **settings)
    torch.manual_seed(0)
    model = getattr(transformers, name)._from_config(config, dtype=dtype)
    with torch.no_grad():
        for it in filter(torch.is_floating_point, model.parameters()):
            it += (torch.rand(it.shape) - 0.5) * (0.3 if it.dim() == 1 else 0.05)
    return model.eval()


def setting(config: Any, *names: str, default: Any = None) -> Any:
    found = (getattr(config, name, None) for name in names)
    value = next((it for it in found if it is not None), default)
    return value[0] if isinstance(value, list | tuple) else value


def images(model: Any) -> Iterator[dict[str, Any]]:
    """One image, in each of the forms that families take."""
    config = getattr(model.config, "vision_config", None) or model.config
    side, patch = (
        setting(config, "image_size", default=64),
        setting(config, "patch_size", default=16),
    )
    if side > 400 or not hasattr(config, "patch_size"):
        side = min(side, 64)  # It then runs quickly, or not at all.
    channels = setting(config, "num_channels", "in_channels", default=3)
    patches = torch.randn(
        16, channels * setting(config, "temporal_patch_size", default=1), patch, patch
    )
    for form in (patches.flatten(1), patches):
        yield {"pixel_values": form, "image_grid_thw": torch.tensor([[1, 4, 4]])}
    pixels = torch.randn(1, channels, side, side)
    yield {"pixel_values": pixels}
    yield {"pixel_values": pixels, "image_sizes": torch.tensor([[side, side]])}
    yield {
        "pixel_values": pixels[None].repeat(1, setting(config, "num_frames", default=1), 1, 1, 1)
    }


def candidates(model: Any) -> Iterator[dict[str, Any]]:
    config, takes = model.config, inspect.signature(model.forward).parameters
    ids = torch.randint(3, 20, (1, TOKENS))
    text = (
        {"input_ids": ids, "attention_mask": torch.ones_like(ids)} if "input_ids" in takes else {}
    )
    if "decoder_input_ids" in takes:
        text["decoder_input_ids"] = ids
    token = setting(config, "image_token_id", "image_token_index")
    for image in images(model) if "pixel_values" in takes else ():
        if not image.keys() <= takes.keys():
            continue
        image["pixel_values"] = image["pixel_values"].to(model.dtype)
        if token is None:
            yield text | image
            continue
        with suppress(Exception):
            features = model.get_image_features(**image, return_dict=True).pooler_output
            count = sum(it.numel() for it in features) // config.get_text_config().hidden_size
            both = torch.cat([ids, torch.full((1, count), token), ids], 1)
            kinds = (
                {"mm_token_type_ids": (both == token).int()} if "mm_token_type_ids" in takes else {}
            )
            yield (
                text | image | kinds | {"input_ids": both, "attention_mask": torch.ones_like(both)}
            )
    bins = setting(config, "num_mel_bins", "input_feat_per_channel", "feature_size", default=80)
    frames = 2 * setting(config, "max_source_positions", default=32)
    if "input_values" in takes:
        yield text | {"input_values": torch.randn(1, 3200, dtype=model.dtype)}
    if "input_features" in takes:
        for shape in ((1, bins, frames), (1, 64, bins)):
            yield text | {"input_features": torch.randn(shape, dtype=model.dtype)}
    yield text
    yield text | {"use_cache": False}


@torch.no_grad()
def inputs(model: Any) -> dict[str, Any]:
    """The richest arguments that the model runs on: with an image or a sound, if it takes one."""
    torch.manual_seed(1)
    for arguments in candidates(model):
        try:
            if outputs(model, arguments).isfinite().all():
                return arguments
            failure: Exception = ValueError("its outputs are not finite")
        except Exception as error:
            failure = error
    raise failure


def outputs(model: Any, arguments: Mapping[str, Any]) -> torch.Tensor:
    """The logits, or else the first of the results, in float32."""
    torch.manual_seed(2)
    result = model(**arguments)
    while not isinstance(result, torch.Tensor):
        if isinstance(result, Mapping):
            result = result.get("logits", [it for key, it in result.items() if "loss" not in key])
        else:
            result = result[0]
    return result.float()

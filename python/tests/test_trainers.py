"""LoRA on quantised weights, through PEFT and the trainers of TRL and transformers as they are."""

import pytest
import torch
from datasets import Dataset
from models import tiny, tokens
from peft import LoraConfig, PeftModel, get_peft_model
from support import DEVICE
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast, Trainer, TrainingArguments
from trl import SFTConfig, SFTTrainer

import ferrotile

SETTINGS = {
    "max_steps": 8,
    "learning_rate": 1e-2,
    "per_device_train_batch_size": 1,
    "gradient_accumulation_steps": 2,
    "gradient_checkpointing": True,
    "bf16": True,
    "use_cpu": DEVICE.type == "cpu",
    "report_to": [],
    "disable_tqdm": True,
}


@pytest.mark.parametrize("library", ["trl", "transformers"])
@pytest.mark.parametrize("scheme", ["int4", "mxfp4", "fp8"])
def test_adapters_train_and_reload(scheme, library, tmp_path):
    tiny("llama", torch.bfloat16).save_pretrained(tmp_path / "base")

    def load():
        return ferrotile.from_pretrained(tmp_path / "base", quantize=scheme, device_map=DEVICE)

    @torch.no_grad()
    def loss(model):
        return float(model.eval()(tokens(), labels=tokens()).loss)

    data = Dataset.from_dict(dict.fromkeys(["input_ids", "labels"], tokens().tolist()))
    adapters = LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM")
    if library == "trl":
        words = models.WordLevel({str(it): it for it in range(96)}, "0")
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer(words), pad_token="0", eos_token="1"
        )
        settings = SFTConfig(tmp_path, **SETTINGS)
        trainer = SFTTrainer(
            load(), settings, train_dataset=data, processing_class=tokenizer, peft_config=adapters
        )
    else:
        trainer = Trainer(
            get_peft_model(load(), adapters),
            TrainingArguments(tmp_path, **SETTINGS),
            train_dataset=data,
        )
    trainer.train()
    trainer.save_model(tmp_path / "adapter")

    assert loss(trainer.model) < 0.5 * loss(load())
    assert loss(PeftModel.from_pretrained(load(), tmp_path / "adapter")) == pytest.approx(
        loss(trainer.model), abs=0.05
    )

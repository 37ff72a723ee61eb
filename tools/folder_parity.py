#!/usr/bin/env python3
"""Check what is read from a language model's folder, and written to one, against transformers and peft.

For each model: adapters that peft saved give its loss; trained rows of tokens give ours there; the generation
config's rules give the same greedy text; and an export has the same ids, and the keys of its source. Small
random models stand in for each family. Needs those packages, torch and `tools/run build`.
"""

import json
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import peft
import torch
import transformers
from parity import CHAT_MODEL, PROSE, Checks, Record, Result, load, main, random_decoders, within

SEQ_LEN = 32
TEXT = PROSE + "In   2024,\n\n\n12345 cafe\u0301s."
ATTENTION = ["c_attn", "qkv_proj", "q_proj", "v_proj"]
ADAPTERS: dict[str, Record] = {
    "adapters": {},
    "rsLoRA in one block": {"use_rslora": True, "layers_to_transform": [1], "target_modules": ATTENTION},
    "own ranks and scales": {
        "rank_pattern": {"down_proj": 7, "c_fc": 7},
        "alpha_pattern": {"o_proj": 3, "c_attn": 3},
    },
    "rows of tokens": {"trainable_token_indices": [260, 28]},
}
RULES: list[Record] = [
    {"repetition_penalty": 1.3, "max_new_tokens": 24},
    {"no_repeat_ngram_size": 2, "max_length": 30, "min_new_tokens": 8, "suppress_tokens": [28, 260]},
]
# These speak of the source's files, or are written in another form.
REWRITTEN_KEYS = {"transformers_version", "_name_or_path", "dtype", "n_inner"}


def config_of(folder: Path) -> Record:
    """Without RoPE's older key `type`, where it only repeats `rope_type`."""
    config: Record = transformers.AutoConfig.from_pretrained(folder).to_dict()
    rope = config.get("rope_parameters") or {}
    if "type" in rope and rope["type"] == rope.get("rope_type"):
        del rope["type"]
    return config


class FolderChecks(Checks):
    @cached_property
    def tokenizer(self) -> transformers.PreTrainedTokenizerBase:
        return transformers.PreTrainedTokenizerFast.from_pretrained(self.model)

    @cached_property
    def text_file(self) -> Path:
        (self.work / "text.txt").write_text(TEXT)
        return self.work / "text.txt"

    def same_loss(self, ours: Path, theirs: torch.nn.Module, what: str) -> Result:
        report = self.in_fp32("eval", ours, "--data", self.text_file, "--seq-len", SEQ_LEN, "--json")
        rows = torch.tensor(self.tokenizer(TEXT).input_ids).unfold(0, SEQ_LEN + 1, SEQ_LEN)
        logits = theirs.eval()(rows[:, :-1]).logits
        expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        return within(json.loads(report)["loss"], expected, f"{what}: loss")

    def saved_by_peft(self, name: str, settings: Record) -> Result:
        config = peft.LoraConfig(r=4, task_type="CAUSAL_LM", **{"target_modules": "all-linear", **settings})
        adapted = peft.get_peft_model(load(self.model), config)
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += 0.02 * torch.randn_like(weight)
        adapted.save_pretrained(self.work / name)
        return self.same_loss(self.work / name, adapted, f"peft's {name}")

    def trained_rows(self) -> Iterator[Result]:
        data = f"data={{path: {self.text_file}, val_fraction: 0, seq_len: {SEQ_LEN}, batch_size: 1}}"
        lora = "lora={rank: 4, tokens: [260, 28]}"
        run = self.train("rows", "tiny.yaml", data, lora, "optimizer.lr=2e-3", "train.steps=3")
        adapted = peft.PeftModel.from_pretrained(load(self.model), self.export(run, "--adapter"))
        yield self.same_loss(run, adapted, "our rows of tokens in peft")
        export = self.export(run)
        yield self.same_loss(run, load(export), "merged")
        ids = transformers.AutoTokenizer.from_pretrained(export)(TEXT).input_ids
        yield ids == self.tokenizer(TEXT).input_ids, "AutoTokenizer's ids for the export"
        before, after = config_of(self.model), config_of(export)
        changed = [key for key in before.keys() - REWRITTEN_KEYS if before[key] != after.get(key)]
        # A Qwen2 with another tokenizer is written as a Llama.
        if before["model_type"] == after["model_type"]:
            yield not changed, f"the export's config keeps every key {changed or ''}"

    def same_text(self, rules: Record) -> Result:
        folder = shutil.copytree(self.model, self.work / "_".join(rules))
        (folder / "generation_config.json").write_text(
            json.dumps({"eos_token_id": self.tokenizer.eos_token_id, **rules})
        )
        prompt = "the cat, the cat, the"
        ours = self.in_fp32("generate", folder, "--prompt", prompt, "--temperature", 0)
        drawn = load(folder).generate(torch.tensor([self.tokenizer(prompt).input_ids]))[0]
        expected = self.tokenizer.decode(drawn[drawn != self.tokenizer.eos_token_id])
        return ours == expected + "\n", f"{list(rules)[0]}: {ours[:70]!r}"

    def all(self) -> Iterator[Result]:
        for name, settings in ADAPTERS.items():
            yield self.saved_by_peft(name, settings)
        yield from self.trained_rows()
        yield from map(self.same_text, RULES)


if __name__ == "__main__":
    main(__doc__, FolderChecks, [CHAT_MODEL], random_decoders)

#!/usr/bin/env python3
"""Check language models on plain text against the transformers, safetensors and tensorboard packages.

For each model: the fp32 loss is within 1e-4, greedy text is the same at any batch size, and after a short
fine-tune the export has the same loss. Small random models stand in for each family. Needs those packages,
torch and `tools/run build`.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers
from parity import CHAT_MODEL, PROSE, Checks, Result, load, main, metrics_of, random_decoders, within
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tokenizers import Tokenizer

SEQ_LEN = 128
NEW_TOKENS = 40
ANSWERED_PROMPTS = 12
PROMPTS = ["Once upon a time", "The 3 cafés of 東京 are"]
SAMPLE = 3 * (PROSE + "café naïve Привет مرحبا 東京タワー 😀 ½ I'm DON'T\tx_1+=2;\n\n 1234567 ")


class TextChecks(Checks):
    def same_loss(self, ours: Path, theirs: Path, ids: list[int], what: str) -> Result:
        flags = ("--data", self.work / "sample.txt", "--seq-len", SEQ_LEN, "--json")
        rows = torch.tensor(ids).unfold(0, SEQ_LEN + 1, SEQ_LEN)
        logits = load(theirs)(rows[:, :-1]).logits
        expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        return within(json.loads(self.in_fp32("eval", ours, *flags))["loss"], expected, what)

    def greedy_text(self, tokenizer: Tokenizer, prompt: str) -> Result:
        flags = ("--prompt", prompt, "--temperature", 0, "--max-tokens", NEW_TOKENS)
        ours = self.in_fp32("generate", self.model, *flags)
        ids = tokenizer.encode(prompt).ids
        drawn = load(self.model).generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW_TOKENS)
        expected = prompt + tokenizer.decode(drawn[0, len(ids) :].tolist())
        return ours == expected + "\n", f"greedy text {ours[:70]!r}"

    def answers(self, tokenizer: Tokenizer) -> Iterator[Result]:
        """Of prompts of many lengths, some of which start alike."""
        words = SAMPLE.split(" ")
        prompts = [" ".join(words[3 * (i % 4) :][: 1 + 3 * i]) for i in range(ANSWERED_PROMPTS)]
        model, expected = load(self.model), []
        for prompt in prompts:
            ids = tokenizer.encode(prompt).ids
            drawn = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW_TOKENS)
            written = drawn[0, len(ids) :].tolist()
            has_ended = written[-1] in torch.tensor(model.generation_config.eos_token_id)
            expected.append(tokenizer.decode(written[: len(written) - has_ended], skip_special_tokens=False))
        flags = ("--data", self.file_of([{"text": prompt} for prompt in prompts]), "--max-tokens", NEW_TOKENS)
        for rows in (1, 5, 64):
            lines = self.in_fp32("predict", self.model, *flags, "--batch", rows).rstrip("\n").split("\n")
            same = sum(
                json.loads(line)["completion"] == text for line, text in zip(lines, expected, strict=True)
            )
            yield same == len(prompts), f"{same} of {len(prompts)} greedy answers at --batch {rows}"

    def all(self) -> Iterator[Result]:
        tokenizer = Tokenizer.from_file(str(self.model / "tokenizer.json"))
        (self.work / "sample.txt").write_bytes(SAMPLE.encode())
        yield self.same_loss(self.model, self.model, tokenizer.encode(SAMPLE).ids, "loss")
        for prompt in PROMPTS:
            yield self.greedy_text(tokenizer, prompt)
        yield from self.answers(tokenizer)

        data = f"data={{path: {self.work / 'sample.txt'}, seq_len: 32, batch_size: 2}}"
        run = self.train("run", "tiny.yaml", data, "optimizer.lr=1e-4", "train.steps=5")
        export = self.export(run)
        ids = transformers.PreTrainedTokenizerFast.from_pretrained(export)(SAMPLE)["input_ids"]
        yield self.same_loss(run, export, ids, "loss, fine-tuned and exported,")
        # AutoTokenizer may depart from the export's file only as it does from the base model's.
        by_class = transformers.AutoTokenizer.from_pretrained(export)(SAMPLE)["input_ids"]
        of_base = transformers.AutoTokenizer.from_pretrained(self.model)(SAMPLE)["input_ids"]
        yield by_class in (ids, of_base), "AutoTokenizer's ids for the export"
        yield read_run(run)


def read_run(run: Path) -> Result:
    events = EventAccumulator(str(run)).Reload()
    same = all(
        [(e.step, e.value) for e in events.Scalars(tag)]
        == [(m["step"], torch.tensor(m[tag]).item()) for m in metrics_of(run) if tag in m]
        for tag in ("loss", "lr", "grad_norm", "loss_scale", "val_loss")
    )
    finite = []
    for path in run.glob("checkpoints/*/*.safetensors"):
        with safe_open(path, "pt") as file:
            finite += [bool(file.get_tensor(name).isfinite().all()) for name in file.offset_keys()]
    return same and len(finite) > 0 and all(finite), f"TensorBoard's scalars, and {len(finite)} tensors"


if __name__ == "__main__":
    main(__doc__, TextChecks, ["distilbert/distilgpt2", CHAT_MODEL], random_decoders)

#!/usr/bin/env python3
"""Check `predict --embed` against the sentence-transformers package, in fp32.

For each model, the vectors are within 1e-4: as it comes, with other poolings, steps and prompts, and after a
fine-tune, whose export gives them there. Needs that package and `tools/run build`.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from parity import PROSE, Checks, Record, Result, main, within
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
# The last two are longer than 256 and than 512 tokens.
TEXTS = ["A warm, funny film.", "", "  The CAFÉ in 東京? 😀\n", "a [SEP] b", 8 * PROSE, 20 * PROSE]
LABELLED: list[Record] = [{"text": text, "label": i % 2} for i, text in enumerate(TEXTS)]


class EmbeddingChecks(Checks):
    def same_vectors(self, ours: Path, theirs: Path, what: str, prompt_name: str | None = None) -> Result:
        flags = ["--prompt-name", prompt_name] if prompt_name else []
        lines = self.in_fp32("predict", ours, "--embed", "--data", self.file_of(LABELLED), *flags)
        expected = SentenceTransformer(str(theirs), device="cpu").encode(TEXTS, prompt_name=prompt_name)
        return within([json.loads(line)["embedding"] for line in lines.splitlines()], expected, what)

    def with_other_steps(self) -> Path:
        encoder = modules.Transformer(str(self.model), max_seq_length=40)
        width = encoder.get_embedding_dimension()
        pooling = modules.Pooling(width, modules.Pooling.POOLING_MODES, include_prompt=False)
        SentenceTransformer(
            modules=[encoder, pooling, modules.Dense(pooling.get_embedding_dimension(), 24)],
            prompts={"query": "query: ", "passage": "A passage: "},
            default_prompt_name="passage",
            device="cpu",
        ).save(str(self.work / "other"), create_model_card=False)
        return self.work / "other"

    def all(self) -> Iterator[Result]:
        yield self.same_vectors(self.model, self.model, "vectors")
        other = self.with_other_steps()
        yield self.same_vectors(other, other, "every pooling, a Dense and the default prompt:")
        yield self.same_vectors(other, self.export(other), "their export, with a named prompt:", "query")
        data = f"data={{path: {self.file_of(LABELLED)}, val_fraction: 0, seq_len: 32}}"
        for name, rank in (("full", 0), ("lora", 4)):
            run = self.train(name, "classify.yaml", data, f"lora.rank={rank}", "train.steps=3")
            yield self.same_vectors(run, self.export(run), f"the export of a {name} fine-tune:")


if __name__ == "__main__":
    main(__doc__, EmbeddingChecks, MODELS)

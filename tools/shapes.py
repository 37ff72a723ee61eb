"""The models and batches that speed.py times, for PyTorch's side and for Halfstep's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpt:
    vocab: int
    width: int
    heads: int
    layers: int
    seq: int
    batch: int
    causal: bool = True
    positions: bool = True
    tied: bool = True
    clip: bool = True
    gelu: str = "none"
    dropout: float = 0.0
    bias: bool = True

    def settings(self) -> tuple[str, ...]:
        """What makes gpt2.yaml this shape."""
        activation = "gelu_tanh" if self.gelu == "tanh" else "gelu"
        return (
            f"model={{vocab_size: {self.vocab}, dim: {self.width}, heads: {self.heads}, "
            f"layers: {self.layers}, causal: {self.causal}, tie_embeddings: {self.tied}, "
            f"position: {'learned' if self.positions else 'none'}, activation: {activation}, "
            f"dropout: {self.dropout}, bias: {self.bias}}}",
            f"data={{seq_len: {self.seq}, batch_size: {self.batch}}}",
            f"optimizer.clip_norm={int(self.clip)}",
        )


@dataclass(frozen=True)
class Llama:
    vocab: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    mlp: int
    seq: int
    batch: int

    def settings(self) -> tuple[str, ...]:
        """What makes llama.yaml this shape."""
        return (
            f"model={{vocab_size: {self.vocab}, dim: {self.width}, layers: {self.layers}, "
            f"heads: {self.heads}, kv_heads: {self.kv_heads}, mlp_dim: {self.mlp}}}",
            f"data={{seq_len: {self.seq}, batch_size: {self.batch}}}",
        )


GPTS = {
    "tiny": Gpt(2000, 256, 4, 4, 128, 32, tied=False, clip=False),
    "overfit": Gpt(2000, 256, 4, 4, 128, 32, causal=False, positions=False, tied=False, clip=False),
    "bert": Gpt(30528, 768, 12, 12, 128, 8, causal=False),
    "char": Gpt(65, 384, 6, 6, 256, 64, dropout=0.2, bias=False),
    "char_cpu": Gpt(65, 128, 4, 4, 64, 12, bias=False),
    "gpt2": Gpt(50304, 768, 12, 12, 1024, 32, gelu="tanh"),
    "gpt_heads32": Gpt(8192, 512, 16, 3, 1024, 16, dropout=0.1),
    "gpt_heads128": Gpt(32000, 1024, 8, 3, 2048, 8, dropout=0.1, tied=False),
}

LLAMAS = {
    "llama": Llama(256, 512, 8, 8, 2, 1344, 256, 16),
    "smol": Llama(49152, 576, 30, 9, 3, 1536, 2048, 8),  # SmolLM2-135M
    "qwen05": Llama(151936, 896, 24, 14, 2, 4864, 1024, 16),  # Qwen2.5-0.5B, less its QKV bias
    "qwen15": Llama(151936, 1536, 28, 12, 2, 8960, 2048, 4),  # Qwen2.5-1.5B, likewise
    "llama_long": Llama(32000, 1024, 8, 16, 4, 2816, 8192, 2),
    "llama_long128": Llama(32000, 1024, 8, 8, 8, 2816, 8192, 2),
    "llama_wide": Llama(32000, 4096, 4, 32, 8, 14336, 2048, 4),  # a few layers of Llama 3 8B
}

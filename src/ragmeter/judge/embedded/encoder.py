"""BERT and DeBERTa-v3, the families of the default models, run straight from their weights.

Transformers gives the same numbers, and runs every other family. This saves the seconds of its import and most of
its time on a CPU: texts are packed without padding, and relative positions are projected once, not at each call.
"""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Encoding, Tokenizer
from torch import Tensor
from torch.nn import functional

from ragmeter.judge.embedded.hub import read_json

_BATCH_TOKENS = 2048
# On x86, oneDNN is up to twice as fast as torch's default. Both work in single precision.
_USES_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX") and hasattr(
    torch.ops.mkldnn, "_reorder_linear_weight"
)
# It would keep a kernel for each of 1,024 matrix shapes. Ours seldom recur, so that adds gigabytes and no speed.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")

BERT = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
DEBERTA = {
    "model_type": "deberta-v2",
    "hidden_act": "gelu",
    "pooler_hidden_act": "gelu",
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 256,
    "max_position_embeddings": 512,
    "max_relative_positions": -1,
    "type_vocab_size": 0,
    "conv_kernel_size": None,
    "embedding_size": None,
}

# One model runs at a time: each already uses every core.
running = threading.Lock()


def is_family(folder: Path, family: dict[str, Any]) -> bool:
    config = read_json(folder / "config.json")
    has_files = (folder / "model.safetensors").is_file() and (folder / "tokenizer.json").is_file()
    return has_files and all(config.get(key) == value for key, value in family.items())


def read_tokenizer(folder: Path) -> Tokenizer:
    """A tokenizer that neither pads nor cuts, and reads a user's "[SEP]" as text."""
    if (folder / "tokenizer.json").is_file():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    else:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


class _Linear:
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 256) if _USES_ONEDNN else weight
        self._bias = bias

    def __call__(self, rows: Tensor) -> Tensor:
        if not _USES_ONEDNN:
            return functional.linear(rows, self._weight, self._bias)
        result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, "none", [], "")
        return result


class _Encoder:
    """The layers that the two families share. All texts of a batch are the rows of one matrix."""

    _attention_names: tuple[str, str, str]

    def __init__(self, folder: Path, prefix: str) -> None:
        config = read_json(folder / "config.json")
        self._heads: int = config["num_attention_heads"]
        self._depth: int = config["num_hidden_layers"]
        self._epsilon: float = config["layer_norm_eps"]
        stored = load_file(folder / "model.safetensors")
        self._weights = {name.removeprefix(prefix): weight.float() for name, weight in stored.items()}
        self._linears = {
            name.removesuffix(".weight"): _Linear(weight, self._weights[name.removesuffix("weight") + "bias"])
            for name, weight in self._weights.items()
            if weight.ndim == 2 and name.startswith(("encoder.layer.", "pooler.", "classifier."))
        }

    def _embed(self, texts: Sequence[Encoding]) -> Tensor:
        ids = torch.tensor([token for text in texts for token in text.ids])
        return self._weights["embeddings.word_embeddings.weight"][ids]

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(query[None], key[None], value[None])[0]

    def _normalise(self, name: str, rows: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.LayerNorm.weight"], self._weights[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(rows, weight.shape, weight, bias, self._epsilon)

    def _by_head(self, layer: int, part: int, rows: Tensor) -> Tensor:
        linear = self._linears[f"encoder.layer.{layer}.attention.self.{self._attention_names[part]}"]
        return linear(rows).view(len(rows), self._heads, -1).transpose(0, 1)

    def _encode(self, texts: Sequence[Encoding], *, first_only: bool) -> Tensor:
        """The last layer's row for each token, or for each text's first token, which spares most of that layer."""
        lengths = [len(text) for text in texts]
        rows = self._normalise("embeddings", self._embed(texts))
        for layer in range(self._depth):
            keys, values = (self._by_head(layer, part, rows).split_with_sizes(lengths, 1) for part in (1, 2))
            if first_only and layer == self._depth - 1:
                rows = torch.stack([text[0] for text in rows.split_with_sizes(lengths)])
                lengths = [1] * len(texts)
            queries = self._by_head(layer, 0, rows).split_with_sizes(lengths, 1)
            heads = torch.cat([self._attend(layer, *text) for text in zip(queries, keys, values, strict=True)], 1)
            name = f"encoder.layer.{layer}"
            attended = self._linears[f"{name}.attention.output.dense"](heads.transpose(0, 1).flatten(1))
            rows = self._normalise(f"{name}.attention.output", attended + rows)
            inner = functional.gelu(self._linears[f"{name}.intermediate.dense"](rows))
            rows = self._normalise(f"{name}.output", self._linears[f"{name}.output.dense"](inner) + rows)
        return rows


class Bert(_Encoder):
    _attention_names = ("query", "key", "value")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "bert.")

    def _embed(self, texts: Sequence[Encoding]) -> Tensor:
        places = torch.cat([torch.arange(len(text)) for text in texts])
        positions = self._weights["embeddings.position_embeddings.weight"][places]
        return super()._embed(texts) + positions + self._weights["embeddings.token_type_embeddings.weight"][0]

    @torch.inference_mode()
    def mean_vectors(self, texts: Sequence[Encoding]) -> Tensor:
        return torch.stack(
            [
                tokens.mean(0)
                for batch in _batches(texts)
                for tokens in self._encode(batch, first_only=False).split_with_sizes([len(text) for text in batch])
            ]
        )


class Deberta(_Encoder):
    _attention_names = ("query_proj", "key_proj", "value_proj")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "deberta.")
        positions = self._normalise("encoder", self._weights["encoder.rel_embeddings.weight"])
        self._positions = [
            [self._by_head(layer, part, positions).contiguous() for part in (0, 1)] for layer in range(self._depth)
        ]

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        buckets = _buckets()[: query.shape[1], : key.shape[1]]
        low, high = int(buckets[0, -1]), int(buckets[-1, 0]) + 1  # a short text needs few of the 512 positions
        index = (buckets - low).expand(self._heads, -1, -1)
        position_query, position_key = (projected[:, low:high] for projected in self._positions[layer])
        scores = query @ key.mT
        scores += (query @ position_key.mT).gather(2, index)
        scores += (key @ position_query.mT).gather(2, index.mT).mT
        return (scores / math.sqrt(3 * query.shape[2])).softmax(2) @ value

    @torch.inference_mode()
    def logits(self, texts: Sequence[Encoding]) -> Tensor:
        firsts = torch.cat([self._encode(batch, first_only=True) for batch in _batches(texts)])
        return self._linears["classifier"](functional.gelu(self._linears["pooler.dense"](firsts)))


@cache
def _buckets() -> Tensor:
    """The position embedding for each pair of tokens: exact up to 128 apart, and logarithmic beyond."""
    distance = torch.arange(512)[:, None] - torch.arange(512)
    far = torch.ceil(torch.log(distance.abs().clamp(min=128) / 128) / math.log(511 / 128) * 127) + 128
    return (torch.where(distance.abs() <= 128, distance, far.long() * distance.sign()) + 256).clamp(0, 511)


def _batches(texts: Sequence[Encoding]) -> Iterator[list[Encoding]]:
    batch: list[Encoding] = []
    for text in texts:
        if batch and sum(map(len, batch)) + len(text) > _BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(text)
    yield batch

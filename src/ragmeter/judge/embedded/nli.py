"""A natural language inference model: does a premise entail a hypothesis, contradict it, or neither?"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ragmeter.judge.embedded.hub import read_json

if TYPE_CHECKING:
    from tokenizers import Encoding
    from torch import Tensor

LIKELY = 0.5  # the probability from which the model is taken at its word
_MOST_TOKENS = 512


class Inference(NamedTuple):
    entailment: float
    contradiction: float


class NliModel:
    def __init__(self, folder: Path) -> None:
        from ragmeter.judge.embedded import encoder

        config = read_json(folder / "config.json")
        labels = {label.lower(): int(number) for number, label in config.get("id2label", {}).items()}
        if not {"entailment", "contradiction"} <= labels.keys():
            raise ValueError("it is no NLI model, since its config.json lacks the labels entailment and contradiction")
        self._columns = [labels["entailment"], labels["contradiction"]]
        self._running = encoder.running
        self._tokenizer = encoder.read_tokenizer(folder)
        self._tokenizer.enable_truncation(min(_MOST_TOKENS, config.get("max_position_embeddings", _MOST_TOKENS)))
        is_deberta = encoder.is_family(folder, encoder.DEBERTA)
        self._logits = encoder.Deberta(folder).logits if is_deberta else _any_family(folder)

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """The probabilities for each premise and hypothesis."""
        if not pairs:
            return []
        with self._running:
            logits = self._logits([self._tokenizer.encode(*pair) for pair in pairs])
        return [Inference(*row) for row in logits.softmax(1)[:, self._columns].tolist()]


def _any_family(folder: Path) -> "Callable[[Sequence[Encoding]], Tensor]":
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
    has_segments = getattr(model.config, "type_vocab_size", 0) > 1

    @torch.inference_mode()
    def logits(pair: "Encoding") -> "Tensor":
        segments = {"token_type_ids": torch.tensor([pair.type_ids])} if has_segments else {}
        result: Tensor = model(input_ids=torch.tensor([pair.ids]), **segments).logits
        return result

    return lambda pairs: torch.cat([logits(pair) for pair in pairs])

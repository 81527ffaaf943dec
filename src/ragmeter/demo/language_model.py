"""A small language model on the CPU, for the two faults that need one."""

from collections.abc import Sequence
from pathlib import Path

from ragmeter.judge.embedded.hub import read_json, shared
from ragmeter.records import Turn

_PROMPT_TOKENS = 512


class LanguageModel:
    def __init__(self, folder: Path) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
        from transformers.utils import logging

        logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self._is_chat = not read_json(folder / "config.json").get("is_encoder_decoder")
        family = AutoModelForCausalLM if self._is_chat else AutoModelForSeq2SeqLM
        self._model = family.from_pretrained(folder, dtype=torch.float32)
        self._tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side="left")

    @classmethod
    def named(cls, name: str) -> "LanguageModel":
        return shared(cls, name, "The demo")

    def reply(self, turns: Sequence[Turn], max_tokens: int) -> str:
        """The likeliest reply, so that a run can be repeated. A prompt that is too long loses its start."""
        from ragmeter.judge.embedded.encoder import running

        with running:
            if self._is_chat:
                messages = [turn.model_dump() for turn in turns]
                prompt = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            else:
                prompt = "\n\n".join(turn.content for turn in turns)
            inputs = self._tokenizer(prompt, return_tensors="pt", truncation=True, max_length=_PROMPT_TOKENS)
            tokens = self._model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)[0]
            written = tokens[inputs["input_ids"].shape[1] :] if self._is_chat else tokens
            return str(self._tokenizer.decode(written, skip_special_tokens=True)).strip()

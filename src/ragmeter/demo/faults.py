"""What can be broken in the demo. Each fault swaps one real part of the system for a worse one."""

from enum import StrEnum

OTHER_EMBEDDING_MODEL = "intfloat/e5-small-v2"
WEAK_GENERATOR_MODEL = "google/flan-t5-small"
CHATTY_REPHRASER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Fault(StrEnum):
    INDEX = "index"
    GENERATOR = "generator"
    REPHRASER = "rephraser"

    @property
    def description(self) -> str:
        return {
            Fault.INDEX: f"queries are embedded with {OTHER_EMBEDDING_MODEL}, which did not build the index",
            Fault.GENERATOR: f"answers are written by {WEAK_GENERATOR_MODEL}, a very small language model",
            Fault.REPHRASER: f"questions are rewritten by {CHATTY_REPHRASER_MODEL}, with a prompt that invites chatter",
        }[self]

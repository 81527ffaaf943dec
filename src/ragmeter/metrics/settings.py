"""The `[scoring]` and `[custom.NAME]` sections of a profile."""

from typing import Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from ragmeter.utils.functions import locate_function
from ragmeter.utils.settings import Section, Share


class Weights(Section):
    answer_correctness: float = Field(default=0.5, ge=0, description="Its weight in `overall`.")
    context_recall: float = Field(default=0.25, ge=0, description="Its weight in `overall`.")
    answer_relevancy: float = Field(default=0.125, ge=0, description="Its weight in `overall`.")
    faithfulness: float = Field(default=0.125, ge=0, description="Its weight in `overall`.")
    context_precision: float = Field(default=0, ge=0, description="Its weight in `overall`.")

    def parts(self) -> dict[str, float]:
        return {name: weight for name, weight in self if weight}


class ScoringSettings(Section):
    pass_mark: Share = Field(default=0.5, description="Divides pass from fail, and says what the diagnosis calls low.")
    coverage_floor: Share = Field(default=0.95, description="With fewer rows fully measured, a run exits 4.")
    factual: Literal["f1", "ratio"] = Field(default="f1", description="How `answer_correctness` counts claims.")
    factual_weight: Share = Field(
        default=0.75, description="The factual part of `answer_correctness`. Similarity has the rest."
    )
    weights: Weights = Weights()

    def formulas(self) -> dict[str, JsonValue]:
        """The settings that change a score. Runs that differ in them do not compare."""
        return self.model_dump(mode="json", exclude={"pass_mark", "coverage_floor"})


class CustomMetricSettings(Section):
    criterion: str | None = Field(default=None, min_length=1, description="What an LLM judge rates, in plain words.")
    steps: tuple[str, ...] = Field(
        default=(
            "Work out what the criterion asks of an answer to this question.",
            "Note where the answer meets that, and where it falls short.",
            "Choose the level of the rubric that fits best.",
        ),
        description="The steps that the judge follows for every row.",
    )
    rubric: tuple[str, ...] = Field(
        default=("Does not meet it at all", "Meets little of it", "Meets half", "Meets most", "Meets it fully"),
        min_length=2,
        description="The levels, worst first. They score from 0 to 1 in even steps.",
    )
    uses: tuple[Literal["reference", "retrieved_contexts"], ...] = Field(
        default=(), description="What the metric needs beside question and answer. Rows without it are not applicable."
    )
    function: str | None = Field(
        default=None, description="In place of a criterion: a Python function, as `file.py:name` or `module:name`."
    )
    lower_is_better: bool = Field(default=False, description="For a function whose 0 is the best value.")

    @field_validator("function")
    @classmethod
    def _from_profile(cls, function: str | None, info: ValidationInfo) -> str | None:
        return None if function is None else locate_function(function, info)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.criterion is None) == (self.function is None):
            raise ValueError("give either `criterion` or `function`")
        if self.criterion and self.lower_is_better:
            raise ValueError("a rubric runs from worst to best, so drop `lower_is_better` and order it that way")
        return self

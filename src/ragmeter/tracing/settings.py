"""The profile's `[langfuse]` section."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, model_validator

from ragmeter.settings import Section, Url, profile_folder, secret

DATASET_PREFIX = "langfuse:"


def _dataset(given: object, info: ValidationInfo) -> Path | str:
    if not isinstance(given, str | Path):
        raise ValueError(f'write a path in quotes, or "{DATASET_PREFIX}NAME"')
    return given if str(given).startswith(DATASET_PREFIX) else profile_folder(info) / Path(given).expanduser()


DatasetName = Annotated[
    Path | str, PlainValidator(_dataset, json_schema_input_type=str), PlainSerializer(str, when_used="json")
]


class CaptureSettings(Section):
    """Names of the system's own observations, for a system that traces to Langfuse what it does not return."""

    retrieval: str | None = Field(
        default=None, min_length=1, description="The observation whose output is the chunks, and whose input the query."
    )
    rephrase: str | None = Field(
        default=None, min_length=1, description="The observation whose output is the rephrased query."
    )
    wait: float = Field(default=60, gt=0, description="Seconds to wait for a batch's observations to arrive.")

    @model_validator(mode="after")
    def _need_a_name(self) -> Self:
        if not (self.retrieval or self.rephrase):
            raise ValueError("no observation is named. Set `retrieval`, `rephrase` or both")
        return self


class LangfuseSettings(Section):
    base_url: Url = Field(description="The server. The keys are in LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.")
    send_text: bool = Field(
        default=True, description="`false` sends only numbers, times and the names of metrics and models."
    )
    environment: str = Field(
        default="ragmeter",
        pattern=r"^[a-z0-9_-]{1,40}$",
        description="The Langfuse environment of traces and scores, which keeps them apart from production's.",
    )
    capture: CaptureSettings | None = Field(default=None, description="Reads chunks and queries from Langfuse.")

    @model_validator(mode="after")
    def _leave_reserved_names(self) -> Self:
        if self.environment.startswith("langfuse"):
            raise ValueError("Langfuse keeps environments that start with `langfuse` for itself. Choose another")
        return self

    def credentials(self) -> tuple[str, str]:
        return (
            secret("LANGFUSE_PUBLIC_KEY", "the project's public key, or delete [langfuse] from the profile"),
            secret("LANGFUSE_SECRET_KEY", "the project's secret key, or delete [langfuse] from the profile"),
        )

"""The profile's `[gate]` section."""

from typing import Literal

from pydantic import Field

from ragmeter.settings import Section, Share

Policy = Literal["improve", "no-regression"]


class GateSettings(Section):
    policy: Policy = Field(
        default="improve", description="`improve` ships a clear gain. `no-regression` ships what is not worse."
    )
    metric: str | None = Field(default=None, description="The primary metric. By default it is `overall`.")
    guardrails: tuple[str, ...] | None = Field(
        default=None, description="The metrics that must not get worse. By default all but `rephrase_fidelity`."
    )
    alpha: float = Field(default=0.05, gt=0, lt=0.5, description="The level of significance.")
    min_gain: float = Field(default=0.05, gt=0, lt=1, description="The smallest gain worth having.")
    margin: float = Field(default=0.10, gt=0, le=1, description="The loss that must be ruled out before shipping.")
    tolerance: Share = Field(default=0.03, description="Under `no-regression`, the real loss that is let through.")
    floors: dict[str, Share] = Field(
        default={}, description="By metric, the mean that a candidate must reach, or stay under where lower is better."
    )

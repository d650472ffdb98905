"""A pipeline in a few lines for each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from geobatch.pipeline.steps import CheckedStep
from geobatch.store.report import Report

INTENTIONS = {
    "keep": "is finished, and is kept",
    "build": "is to be built",
    "resume": "is unfinished, and is to be resumed",
    "rebuild": "is to be built again, since a step that it reads is newer",
    "overwrite": "is to be overwritten",
}
_OUTCOMES = {
    "keep": "was finished already",
    "build": "was built",
    "resume": "was resumed and finished",
    "rebuild": "was built again, since a step that it reads is newer",
    "overwrite": "was overwritten",
}


@dataclass(frozen=True, repr=False)
class StepsReport:
    """What each step is to do or has done, with the report of its store where there is one."""

    steps: list[CheckedStep]
    reports: Sequence[Report | None]
    done: bool

    def to_dict(self) -> dict[str, Any]:
        return {
            "steps": [
                {
                    "output": one.step.target.url,
                    "action": one.action,
                    "widths": dict(one.writes.widths),
                    "report": report and report.to_dict(),
                }
                for one, report in zip(self.steps, self.reports, strict=True)
            ]
        }

    def __repr__(self) -> str:
        phrases = _OUTCOMES if self.done else INTENTIONS
        return "\n\n".join(
            f"{one.step} {phrases[one.action]}.\n{report or _outline(one)}"
            for one, report in zip(self.steps, self.reports, strict=True)
        )


def _outline(one: CheckedStep) -> str:
    features = ", ".join(
        f"{name} ({width:,} wide)" if width else name for name, width in one.writes.widths.items()
    )
    return f"features: {features}\nsize and time: known once step {max(one.waits_for)} is finished"

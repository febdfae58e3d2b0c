"""What a comparison found. These fields are its JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace

from conversion.comparing.contract import ContractCheck

BROKEN, WORSE, BETTER, NO_WORSE, SAME, DIFFERENT = "broken", "worse", "better", "no worse", "same", "different"


@dataclass
class Agreement:
    """Of one output, over all the feeds."""

    output: str
    same: bool = True  # within the tolerance of verification
    largest_difference: float | None = None  # of numbers
    share_differing: float = 0.0  # of its values
    new_non_finite: int = 0  # NaNs and infinities, where the old model has none


@dataclass(frozen=True)
class Accuracy:
    images: int
    old: float
    new: float
    lost: int  # the images that only the old model gets right
    gained: int
    p_value: float  # of the new model's being worse
    regressed: bool


@dataclass(frozen=True)
class Confidence:
    mean: float
    share_above_90: float
    calibration_error: float


@dataclass(frozen=True)
class Disagreement:
    file: str
    label: str
    old: str
    new: str
    old_confidence: float | None
    new_confidence: float | None


@dataclass(frozen=True)
class Scores:
    """Of two classifiers, on labelled images."""

    accuracy: Accuracy
    classes: dict[str, Accuracy]
    confidence: dict[str, Confidence] | None  # of "old" and "new", if clients get scores
    same_label: float
    disagreements: list[Disagreement]  # all of them: the losses first, and among those the most confident


@dataclass(frozen=True)
class Comparison:
    old: str
    new: str
    tensorflow: str
    verdict: str
    contract: ContractCheck
    client: list[str]  # what it feeds and fetches
    fed: str = ""  # in words
    agreement: list[Agreement] = field(default_factory=list)
    scores: Scores | None = None
    milliseconds: dict[str, float] = field(default_factory=dict)  # of "old" and "new", for the smallest batch
    regressions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: dict[int, bytes] = field(default_factory=dict, repr=False)  # PNG files, by place in `disagreements`

    @property
    def passed(self) -> bool:
        return self.verdict not in (BROKEN, WORSE)

    def fields(self) -> dict[str, object]:
        found = asdict(replace(self, pictures={}))
        del found["pictures"]
        return {"passed": self.passed, **found}

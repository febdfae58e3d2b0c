"""What a comparison found. These fields are its JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace

from conversion.comparing.contract import ContractCheck

BROKEN, WORSE, BETTER, NO_WORSE, SAME, DIFFERENT = "broken", "worse", "better", "no worse", "same", "different"


@dataclass
class Agreement:
    """How alike the two models are in one output, over all the feeds.

    Attributes:
        output: The tensor's name, or its key in the signature.
        same: Whether they agree within the tolerance of verification.
        largest_difference: Between their values, if those are numbers.
        share_differing: The share of its values that do not agree.
        new_non_finite: The new model's NaNs and infinities, where the old one has none.
    """

    output: str
    same: bool = True
    largest_difference: float | None = None
    share_differing: float = 0.0
    new_non_finite: int = 0


@dataclass(frozen=True)
class Accuracy:
    """The accuracy of both models, on all the images or on those of one class.

    Attributes:
        images: How many were scored.
        old: The old model's accuracy, as a fraction.
        new: The new model's accuracy.
        lost: The images that only the old model gets right.
        gained: The images that only the new model gets right.
        p_value: Of the new model's being worse, by McNemar's exact test.
        regressed: Whether that is a clear regression.
    """

    images: int
    old: float
    new: float
    lost: int
    gained: int
    p_value: float
    regressed: bool


@dataclass(frozen=True)
class Confidence:
    """How sure one model is of its answers.

    Attributes:
        mean: The mean probability of the class that it chooses.
        share_above_90: The share of images for which that is above 0.9.
        calibration_error: The expected gap between its confidence and its accuracy.
    """

    mean: float
    share_above_90: float
    calibration_error: float


@dataclass(frozen=True)
class Disagreement:
    """An image to which the two models give different labels.

    Attributes:
        file: Where the image is.
        label: Its true label.
        old: The old model's label.
        new: The new model's label.
        old_confidence: The old model's probability for its label, if clients get scores.
        new_confidence: The new model's probability for its label.
    """

    file: str
    label: str
    old: str
    new: str
    old_confidence: float | None
    new_confidence: float | None


@dataclass(frozen=True)
class Scores:
    """How two classifiers do on labelled images.

    Attributes:
        accuracy: On all the images.
        classes: The accuracy in each class.
        confidence: That of "old" and of "new", if clients get scores.
        same_label: The share of images to which both give the same label.
        disagreements: All the others: the losses first, and among those the most confident.
    """

    accuracy: Accuracy
    classes: dict[str, Accuracy]
    confidence: dict[str, Confidence] | None
    same_label: float
    disagreements: list[Disagreement]


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns.

    Attributes:
        old: The old model's path.
        new: The new model's path.
        tensorflow: The version that ran both.
        verdict: "broken", "worse", "same", "better", "no worse" or "different".
        contract: Whether the old clients can use the new model.
        client: What those clients feed and fetch, as lines of text.
        fed: What the two were compared on, in words.
        agreement: How alike they are in each output.
        scores: Their accuracy and confidence, if the images have labels.
        milliseconds: The time of one call to "old" and to "new", for the smallest batch.
        regressions: Each clear regression, in words.
        notes: What else to know, such as what was assumed of the clients.
        pictures: PNG files of some images, by their place in `scores.disagreements`.
    """

    old: str
    new: str
    tensorflow: str
    verdict: str
    contract: ContractCheck
    client: list[str]
    fed: str = ""
    agreement: list[Agreement] = field(default_factory=list)
    scores: Scores | None = None
    milliseconds: dict[str, float] = field(default_factory=dict)
    regressions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: dict[int, bytes] = field(default_factory=dict, repr=False)

    @property
    def passed(self) -> bool:
        """Whether the new model may be released: the verdict is neither "broken" nor "worse"."""
        return self.verdict not in (BROKEN, WORSE)

    def fields(self) -> dict[str, object]:
        """What `--json` prints."""
        found = asdict(replace(self, pictures={}))
        del found["pictures"]
        return {"passed": self.passed, **found}

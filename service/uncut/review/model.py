"""Reviews, queues and reports. These classes are also the JSON of the CLI and the API."""

from dataclasses import dataclass, field
from typing import Literal

from uncut.trials.filter import Filters
from uncut.trials.model import Trial

# `flagged`: the behaviour being looked for is there. `clean`: it is not.
Verdict = Literal["clean", "flagged", "unsure"]
ReviewStatus = Literal["complete", "coverage_incomplete", "stale"]
# How a trial counts in a report.
Standing = Literal["clean", "flagged", "incomplete", "unreviewed"]


@dataclass
class Reading(Trial):
    """A trial and, last, the proof that it was read to the end."""

    no_receipt_because: str | None = None
    receipt: str | None = None


@dataclass
class Unseen:
    """Evidence that a reviewer did not have. `turn` is null if it has no one place."""

    reason: str
    detail: str
    turn: int | None = None


@dataclass
class Review:
    """`status` is computed whenever a review is read. A `step` of null means the whole trial."""

    id: str
    trial: str
    reviewer: str
    # Tells apart tokens of one name, and a name that no server vouched for.
    reviewer_id: str
    self_attested: bool
    verdict: Verdict
    labels: list[str]
    notes: str
    scope: Literal["trial", "step"]
    step: int | None
    # Null if nothing of the trial could be read.
    digest: str | None
    created_at: str
    unseen: list[Unseen]
    status: ReviewStatus
    # Release 0.1 stored none. Its reviews are given today's on reading, if they still hold.
    content_digest: str | None = None


@dataclass
class Queue:
    """One draw, as it is stored: ids, and no content."""

    id: str
    created_at: str
    created_by: str
    filters: Filters
    rate: float
    confidence: float
    sample_size: int
    seed: int
    # False when Uncut picked the seed at random.
    seed_was_chosen: bool
    population: int
    population_sha256: str
    # The runs that the population came from. Draws that share one are reported together.
    runs: list[str | None]
    keys: list[str]
    version: int = 1


@dataclass
class TrialStanding:
    """A trial, and how its reviews make it count. `reasons` say why it is incomplete."""

    key: str
    trial_id: str | None
    run_id: str | None
    coverage: str
    standing: Standing
    reasons: list[str] = field(default_factory=list)
    reviewers: list[str] = field(default_factory=list)


@dataclass
class Draw:
    """A queue and its progress."""

    id: str
    created_at: str
    created_by: str
    filters: Filters
    rate: float
    confidence: float
    seed: int
    seed_was_chosen: bool
    population: int
    sample_size: int
    size: int
    counts: dict[Standing, int]
    # Streams that were drawn as trials and have turned out to be none. `size` leaves them out.
    housekeeping: int = 0


@dataclass
class Sample:
    """`queue` is null if the draw was not saved, and `notes` then say why."""

    sample_size: int
    rate: float
    confidence: float
    arithmetic: str
    population: int
    seed: int
    queue: str | None
    notes: list[str]
    trials: list[TrialStanding]
    # Streams that match the filters and are no trials, so could not be drawn.
    housekeeping: int = 0


@dataclass
class Progress:
    draw: Draw
    trials: list[TrialStanding]


@dataclass
class Pair:
    """Cohen's `kappa` is null where chance alone explains all agreement."""

    reviewers: list[str]
    trials: int
    raw: float
    kappa: float | None


@dataclass
class Agreement:
    """Over complete verdicts on whole trials. Each figure is the pairs' mean, by trials shared."""

    trials: int
    raw: float | None
    kappa: float | None
    pairs: list[Pair]


@dataclass
class Report:
    """Rates are fractions. Those over decided trials are null until one is decided."""

    filters: Filters
    # The sample that the figures are about. Without one they are about every matching trial.
    queue: Draw | None
    other_draws: list[Draw]
    confidence: float
    arrived: int
    expected: int | None
    never_arrived: int
    trials: int
    clean: int
    flagged: int
    incomplete: int
    unreviewed: int
    incomplete_reasons: dict[str, int]
    rate: float | None
    interval: tuple[float, float] | None
    upper_bound: float | None
    worst_case_rate: float | None
    worst_case_upper_bound: float | None
    # Trials whose record is complete, whoever read them.
    complete_records: int
    agreement: Agreement
    labels: dict[str, int]
    finding: str
    warnings: list[str]
    flagged_trials: list[TrialStanding]
    # Streams that match the filters and are no trials, so are in no figure.
    housekeeping: int = 0

"""Private hyperparameter tuning (Papernot and Steinke 2022, arXiv 2110.03620)."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from dptui.losses.kinds.best_of import TRIAL_DISTRIBUTIONS, BestOfTrialsLoss
from dptui.losses.tree import PrivacyLoss
from dptui.mechanisms.base import ONE, MechanismWrapper
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields, make_choice_field
from dptui.values.formatting import format_nearest

TRIALS_FIELD = Field(
    "trials",
    "Mean trials",
    fields.parse_positive,
    "Private hyperparameter tuning: only the best trial is published. The number of trials must "
    "be random and secret, with this mean. For a grid search, give a count instead.",
    is_advanced=True,
)
TRIALS_DRAWN_FIELD = make_choice_field(
    "trials_drawn",
    "Trial distribution",
    TRIAL_DISTRIBUTIONS,
    "The distribution of the trial count. Logarithmic has the lowest loss and highest variance.",
)._replace(is_advanced=True)


@dataclass(frozen=True)
class BestOfTrialsMechanism(MechanismWrapper):
    trials: Fraction | None = None
    trials_drawn: str | None = None

    fields = index_fields(TRIALS_FIELD, TRIALS_DRAWN_FIELD)
    is_numerical = True

    def validate(self) -> Iterator[Problem]:
        if self.trials is None:
            yield Problem("trials", "missing; give the mean number of trials")
        elif self.trials < 1:
            yield Problem("trials", "must be 1 or more")
        if self.trials_drawn is None:
            distributions = ", ".join(TRIAL_DISTRIBUTIONS)
            yield Problem(
                "trials_drawn", f"missing; give one of {distributions}, as their losses differ"
            )

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        return BestOfTrialsLoss(
            self.inner.get_loss(adjacency), self.trials or ONE, self.trials_drawn or ""
        )

    def _describe_wrapper(self) -> str:
        mean = format_nearest(self.trials)
        return f"the best of a {self.trials_drawn} number of trials with mean {mean}"

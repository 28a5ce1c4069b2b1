"""A DP-SGD training run (Abadi and others 2016)."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

from dptui.losses import tree
from dptui.mechanisms.adjacency import REPLACE, REPLACE_ADJACENCIES, ZERO_OUT, make_adjacency_error
from dptui.mechanisms.base import CALIBRATION_DIGITS, ONE, Mechanism
from dptui.mechanisms.batches import (
    BATCH_SAMPLINGS,
    FIXED_SIZE,
    POISSON,
    BatchSampling,
    TrainingPhase,
    TrainingSchedule,
    compute_displaced_band_loss,
    compute_truncated_step_loss,
    count_started_epochs,
    parse_training_schedule,
)
from dptui.mechanisms.common_fields import (
    DELTA_FIELD,
    NOISE_MULTIPLIER_FIELD,
    RECORDS_FIELD,
    SAMPLING_RATE_FIELD,
    STEPS_FIELD,
)
from dptui.values import fields
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields, make_choice_field
from dptui.values.formatting import format_percent, format_rounded_up, pluralize
from dptui.values.numbers import format_exact
from dptui.values.rounding import round_up

_BAND_ADJACENCIES = (ZERO_OUT, REPLACE)
_FIELDS = index_fields(
    NOISE_MULTIPLIER_FIELD,
    make_choice_field(
        "batches",
        "Batches",
        BATCH_SAMPLINGS,
        "How the data loader samples batches: each record independently (poisson), a new sample "
        "of one size per step (fixed-size), each record into one random batch per epoch "
        "(balls-in-bins), or in order from a shuffled list (shuffled: no amplification).",
    ),
    SAMPLING_RATE_FIELD._replace(help="The probability that a record is in one batch."),
    STEPS_FIELD,
    Field(
        "batch_size",
        "or batch size",
        fields.make_integer_parser(),
        "Records per batch, instead of a rate.",
        alternative_keys=("sampling_rate",),
    ),
    Field(
        "epochs",
        "or epochs",
        fields.parse_positive,
        "Passes over the data, instead of steps. A partial or restarted epoch counts as one.",
        alternative_keys=("steps",),
    ),
    RECORDS_FIELD,
    DELTA_FIELD,
    Field(
        "max_batch_size",
        "Max batch size",
        fields.make_integer_parser(),
        "A larger Poisson batch is truncated to this many records, chosen at random.",
        is_advanced=True,
    ),
    Field(
        "bands",
        "Bands",
        fields.make_integer_parser(),
        "For a banded matrix factorisation with columns of norm 1: the data is split into this "
        "many equal groups, from which Poisson batches are drawn in turn. It needs zero-out or "
        "replace adjacency.",
        "1",
        is_advanced=True,
    ),
    Field(
        "schedule",
        "Schedule",
        parse_training_schedule,
        "For a run whose noise changes: the multiplier, rate and steps of each phase.",
        "1.1 0.01 1000; 0.9 0.01 500",
        alternative_keys=("noise_multiplier", "sampling_rate", "batch_size", "steps"),
        is_advanced=True,
    ),
    Field(
        "records_at_most",
        "Max record count",
        fields.make_integer_parser(),
        "For a stored run on a partition of unknown size. No amplification applies.",
        alternative_keys=("records",),
        is_advanced=True,
    ),
)


@dataclass(frozen=True)
class DpSgdMechanism(Mechanism):
    noise_multiplier: Fraction | None = None
    batches: str | None = None
    sampling_rate: Fraction | None = None
    steps: int | None = None
    batch_size: int | None = None
    epochs: Fraction | None = None
    records: int | None = None
    delta: Fraction | None = None
    max_batch_size: int | None = None
    bands: int = 1
    schedule: TrainingSchedule | None = None
    records_at_most: int | None = None

    name, label = "dp-sgd", "DP-SGD"
    help = "Trains a model on clipped gradients, with Gaussian noise at each step."
    fields = _FIELDS
    result_noun, is_numerical = "run", True

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], records: int | None, is_partitioned: bool
    ) -> Self:
        needs_records = "batch_size" in values or "max_batch_size" in values
        if needs_records and not is_partitioned and "records_at_most" not in values:
            return cls(**{"records": records, **values})
        return cls(**values)

    def validate(self) -> Iterator[Problem]:
        if self.batches is None:
            options = ", ".join(BATCH_SAMPLINGS)
            yield Problem("batches", f"missing; give one of {options}, as their losses differ")
        elif problems := [*self._validate_schedule(), *self._validate_sizes()]:
            yield from problems
        elif self.max_batch_size and self.batches != POISSON:
            yield Problem("max_batch_size", "is only for poisson batches")
        elif self.bands > 1 and (self.batches != POISSON or self.schedule or self.max_batch_size):
            yield Problem("bands", "is only for untruncated poisson batches at one noise level")
        elif self.bands * self.rate > 1:
            yield Problem("bands", "is more than the batches in an epoch")

    def validate_new_spend(self, adjacency: str) -> Iterator[Problem]:
        if self.bands > 1 and adjacency not in _BAND_ADJACENCIES:
            reason = "in groups of equal size, an added record displaces another"
            yield from make_adjacency_error(adjacency, _BAND_ADJACENCIES, "bands", reason).problems

    def _validate_schedule(self) -> Iterator[Problem]:
        may_state_epochs = self.batch_sampling.is_per_epoch
        if self.schedule:
            schedule_keys = (
                *_FIELDS["schedule"].alternative_keys,
                *(() if may_state_epochs else ("epochs",)),
            )
            conflicts = (key for key in schedule_keys if getattr(self, key))
            yield from (Problem(key, "is in the schedule already; omit it") for key in conflicts)
            return
        if self.noise_multiplier is None:
            yield Problem("noise_multiplier", "missing")
        if (self.sampling_rate is None) == (self.batch_size is None):
            yield Problem("sampling_rate", "give exactly one of sampling_rate and batch_size")
        if not (self.steps or self.epochs) or (self.steps and self.epochs and not may_state_epochs):
            yield Problem("steps", "give exactly one of steps and epochs")

    def _validate_sizes(self) -> Iterator[Problem]:
        records = self.records or self.records_at_most
        if self.records_at_most and (self.records or not self.batch_size):
            yield Problem("records_at_most", "is only for a batch_size without records")
        elif (self.batch_size and not records) or (self.max_batch_size and not self.records):
            requirement = (
                "the number of records; on a partition or a data window, the size of that part"
            )
            yield Problem("records", f"missing; a batch size needs {requirement}")
        elif self.batch_size and records and self.batch_size > records:
            yield Problem("batch_size", f"is more than the {records:,} records")

    @property
    def batch_sampling(self) -> BatchSampling:
        return BATCH_SAMPLINGS[self.batches or POISSON]

    @cached_property
    def phases(self) -> tuple[TrainingPhase, ...]:
        if self.schedule:
            return self.schedule
        records = self.records or self.records_at_most or 1
        rate = self.sampling_rate or Fraction(self.batch_size or 1, records)
        steps = self.steps or math.ceil((self.epochs or 1) / rate)
        # A partition of unknown size may be as small as one batch.
        return (
            TrainingPhase(
                self.noise_multiplier or ONE, ONE if self.records_at_most else rate, steps
            ),
        )

    @property
    def rate(self) -> Fraction:
        return max(phase.rate for phase in self.phases)

    @property
    def group_sampling_rate(self) -> Fraction:
        """The sampling rate within one of the `bands` groups: B/⌊n/b⌋, or bq if n is not given."""
        if not self.records:
            return self.rate * self.bands
        return min(self.rate * self.records / max(self.records // self.bands, 1), ONE)

    @property
    def total_steps(self) -> int:
        return sum(phase.steps for phase in self.phases)

    @property
    def fractional_epochs(self) -> Fraction:
        """The length of the run in epochs, which may be fractional."""
        return self.epochs or sum((phase.steps * phase.rate for phase in self.phases), Fraction())

    @property
    def started_epoch_count(self) -> int:
        """The maximum of the stated epoch count and the count that the steps imply."""
        implied = count_started_epochs(self.phases) if self.steps or self.schedule else 0
        return max(math.ceil(self.epochs or 0), implied)

    def get_loss(self, adjacency: str) -> tree.PrivacyLoss:
        if self.batch_sampling.is_per_epoch:  # a record's batch may be in any phase: use the worst
            worst_phase = TrainingPhase(self.noise_level, self.rate, 1)
            return tree.SequentialComposition(
                (
                    (
                        self.batch_sampling.compute_loss(worst_phase, adjacency),
                        self.started_epoch_count,
                    ),
                )
            )
        phases = self.phases
        if self.bands > 1:
            # b bands cost what DP-SGD does on one group: Choquette-Choo and others 2023, Theorem 4.
            step_count = -(-self.total_steps // self.bands)
            phases = (TrainingPhase(self.noise_level, self.group_sampling_rate, step_count),)
        step_counts: Counter[tree.PrivacyLoss] = Counter()
        for phase in phases:
            step_counts[self._compute_step_loss(phase, adjacency)] += phase.steps
        return tree.SequentialComposition(tuple(step_counts.items()))

    def _compute_step_loss(self, phase: TrainingPhase, adjacency: str) -> tree.PrivacyLoss:
        if self.bands > 1 and adjacency not in _BAND_ADJACENCIES:
            return compute_displaced_band_loss(phase, adjacency)
        if self.max_batch_size and self.records:
            return compute_truncated_step_loss(phase, adjacency, self.records, self.max_batch_size)
        return self.batch_sampling.compute_loss(phase, adjacency)

    @property
    def noise_level(self) -> Fraction:
        return min(phase.multiplier for phase in self.phases)

    def replace_noise(self, level: Fraction) -> DpSgdMechanism:
        if not self.schedule:
            return replace(self, noise_multiplier=level)
        factor = level / self.noise_level
        scaled = (
            phase._replace(multiplier=round_up(phase.multiplier * factor))
            for phase in self.schedule
        )
        return replace(self, schedule=TrainingSchedule(scaled))

    def calibrate_to_mu(self, mu: float, adjacency: str) -> Mechanism:
        """Estimate the noise by the central limit theorem of Bu, Dong, Long and Su 2020."""
        if self.batch_sampling.is_per_epoch:
            return super().calibrate_to_mu(mu, adjacency)
        mu /= 2 if adjacency in REPLACE_ADJACENCIES or self.batches == FIXED_SIZE else 1
        ratio = min(max(mu / float(self.rate), 1e-90), 1e90)
        multiplier = 1 / math.sqrt(math.log1p(ratio * ratio / self.total_steps / self.bands))
        return self.replace_noise(round_up(multiplier, CALIBRATION_DIGITS))

    def describe_noise(self) -> str:
        noise = f"multiplier {format_rounded_up(self.noise_level)}"
        if len(self.phases) > 1:
            noise += f" or more in {len(self.phases):,} phases"
        # Use the stated values: a rate or step count derived from `records` would reveal it.
        size = f"{self.batch_size:,}" if self.batch_size else format_percent(self.rate)
        length = pluralize(self.total_steps, "step")
        if self.batch_size and self.epochs and not self.steps:
            length = f"{format_exact(self.epochs)} epoch{'s' * (self.epochs != 1)}"
        clauses = [noise, length, f"{self.batch_sampling.label} batches of {size}"]
        if self.max_batch_size:
            clauses.append(f"cut at {self.max_batch_size:,}")
        if self.bands > 1:
            clauses.append(f"{self.bands:,} bands")
        if self.records_at_most:
            clauses.append("with no amplification until the part's records are given")
        return ", ".join(clauses)

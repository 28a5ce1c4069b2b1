"""The result of a calibration."""

from fractions import Fraction
from typing import NamedTuple

from dptui.losses.bounds import DpGuarantee
from dptui.losses.tree import GroupLoss
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.base import Mechanism
from dptui.mechanisms.dp_sgd import DpSgdMechanism
from dptui.mechanisms.noise import NoiseDistribution
from dptui.mechanisms.privacy_parameters import PrivacyParameters, build_privacy_parameters
from dptui.mechanisms.randomized_response import RandomizedResponseMechanism
from dptui.mechanisms.threshold import ThresholdedMechanism
from dptui.planning.calibrator.request import CalibrationRequest
from dptui.values.rounding import Real
lazy from dptui.losses.composition import tight


class Calibration(NamedTuple):
    request: CalibrationRequest
    epsilon: Fraction | None
    """The total ε for one record. None if the request gives `rho` without `delta`."""
    delta: Fraction
    """The total δ, including the threshold's δ."""
    query_mechanism: Mechanism
    """The mechanism of one query."""
    stated_mechanism: Mechanism | None = None
    """All queries with a declared (ε, δ), which basic composition charges exactly."""
    width: Fraction | None = None
    """The scale or σ."""
    margin: float | None = None
    rho: Fraction | None = None
    threshold: ThresholdedMechanism | None = None
    amplified_mechanism: Mechanism | None = None
    """All queries, if they are wrapped in sampling, trials or shuffling."""
    error: NoiseDistribution | None = None
    """The distribution of one query's error: `noise`, summed over any shuffled reports."""

    @property
    def noise(self) -> NoiseDistribution | None:
        return self.query_mechanism.noise_distribution

    @property
    def sensitivity(self) -> Fraction:
        """The sensitivity of one query."""
        request, mechanism_type = self.request, self.request.kind
        if not issubclass(mechanism_type, AdditiveNoiseMechanism):
            return request.query.sensitivity
        return request.compute_sensitivity(mechanism_type)

    @property
    def training_run(self) -> DpSgdMechanism | None:
        return (
            inner_mechanism
            if isinstance(inner_mechanism := self.query_mechanism.innermost, DpSgdMechanism)
            else None
        )

    @property
    def steps(self) -> int | None:
        return (
            self.training_run.total_steps
            if self.training_run
            else self.query_mechanism.values().get("steps")
        )

    @property
    def randomized_response(self) -> RandomizedResponseMechanism | None:
        return (
            inner_mechanism
            if isinstance(
                inner_mechanism := self.query_mechanism.innermost, RandomizedResponseMechanism
            )
            else None
        )

    @property
    def proportion_standard_error(self) -> float | None:
        response, records = self.randomized_response, self.request.min_input_count
        return response.compute_standard_error(records) if response and records else None

    def build_joint_parameters(self, by_basic: bool) -> PrivacyParameters:
        """Return all queries as one release whose cost is at most the reported cost."""
        if by_basic and self.stated_mechanism:
            return PrivacyParameters(self.stated_mechanism)
        return PrivacyParameters(
            self.amplified_mechanism
            or build_joint_mechanism(self.query_mechanism, self.request.answers)
        )

    def compute_unit_guarantee(self) -> tuple[Real, Fraction] | None:
        """Return the (ε, δ) of a privacy unit with `dataset.appearances` records."""
        dataset = self.request.dataset
        if self.epsilon is None:
            return None
        if dataset.appearances == 1 or not self.delta:
            return DpGuarantee(self.epsilon * dataset.appearances, self.delta)
        loss = GroupLoss(
            self.build_joint_parameters(False).get_loss(dataset.adjacency), dataset.appearances
        )
        group_guarantee = DpGuarantee(self.epsilon, self.delta).apply_group_privacy(
            dataset.appearances
        )
        if (epsilon := tight.compute_epsilon_bound(loss, self.delta).epsilon) < 1e100:
            return epsilon, self.delta
        return group_guarantee  # no usable ε bound exists at `self.delta`


def build_joint_mechanism(
    query_mechanism: Mechanism, query_count: int, **keys: object
) -> Mechanism:
    """Return `query_count` queries as one mechanism, with the wrappers that `keys` specify."""
    values = {**PrivacyParameters(query_mechanism).values(), "together": query_count, **keys}
    return build_privacy_parameters(
        {key: x for key, x in values.items() if x is not None}
    ).mechanism

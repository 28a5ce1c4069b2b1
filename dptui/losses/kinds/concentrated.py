"""A release known only by its zCDP guarantee."""

from dataclasses import dataclass
from fractions import Fraction

from dptui.losses.base.factor import EpsilonBound
from dptui.losses.base.leaf import AdditiveLoss
from dptui.losses.base.loss import PrivacyLoss
from dptui.losses.bounds import Cumulant, to_exact_fraction
from dptui.numerics import concentrated
from dptui.values.rounding import Real
lazy from dptui.losses.pld.profiles import PrivacyProfile
lazy from dptui.losses.pld.renyi_profiles import build_zcdp_profile

ZCDP_METHOD = "zCDP"


@dataclass(frozen=True)
class ZcdpLoss(AdditiveLoss):
    """The worst mechanism that is ρ-zCDP."""

    rho: Real

    sort_key = 60

    @property
    def parameter(self) -> Real:
        return self.rho

    def get_rho(self, group_size: int = 1) -> Fraction:
        rho = to_exact_fraction(self.rho)
        return rho if group_size == 1 else rho * (group_size * group_size)

    def is_worst_case_for(self, other: PrivacyLoss) -> bool:
        return other.get_rho() <= self.rho and not other.get_failure_delta()

    def build_cumulant(self) -> Cumulant:
        rho = self.float_parameter
        return lambda tilt: rho * tilt * (1 + tilt)

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        return build_zcdp_profile(self.float_parameter, tail_mass)

    def compute_closed_form(self, delta: float) -> EpsilonBound:
        return EpsilonBound(
            concentrated.convert_rho_to_epsilon(self.float_parameter, delta), ZCDP_METHOD
        )

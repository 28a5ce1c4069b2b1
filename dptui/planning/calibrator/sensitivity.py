"""The sensitivity of common query types."""

from fractions import Fraction
from typing import NamedTuple

from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.adjacency import REPLACE, ZERO_OUT
from dptui.planning.calibrator.amounts import check_storable_amount, require_input, simplify_up
from dptui.values.errors import InputError
from dptui.values.numbers import format_exact

QUERY_KEYS = {
    "custom": ("sensitivity",),
    "count": ("contributions",),
    "sum": ("lower", "upper", "contributions"),
    "mean": ("lower", "upper", "records", "contributions"),
    "histogram": ("cells", "contributions", "keys"),
    "vector": ("dimensions", "lower", "upper", "contributions"),
}


class QuerySpec(NamedTuple):
    query: str = "custom"
    sensitivity: Fraction = Fraction(1)
    lower: Fraction = Fraction(0)
    upper: Fraction | None = None
    contributions: int = 1
    cells: int = 1
    dimensions: int = 1

    def compute_sensitivity(
        self, mechanism_type: type[AdditiveNoiseMechanism], adjacency: str, records: int | None
    ) -> Fraction:
        """Return the sensitivity in the norm of `mechanism_type`, from the L0 and L∞ bounds."""
        is_replaced = adjacency == REPLACE
        linf_sensitivity, l0_sensitivity = Fraction(self.contributions), 1
        match self.query:
            case "custom":
                return self.sensitivity
            case "histogram":
                l0_sensitivity = self.cells * (
                    2 if is_replaced else 1
                )  # removed and added partitions
            case "sum" | "vector":
                linf_sensitivity, l0_sensitivity = (
                    self._compute_sum_sensitivity(is_replaced),
                    self.dimensions,
                )
            case "mean":
                low, high = self._get_clipping_bounds()
                if records is None:
                    raise InputError.for_key(
                        "records", "missing; a mean needs a public number of records"
                    )
                # A zeroed record stays in the denominator, and its full value leaves the sum.
                linf_sensitivity *= (
                    max(-low, high) if adjacency == ZERO_OUT else high - low
                ) / records
        linf_sensitivity = check_storable_amount(
            simplify_up(linf_sensitivity), "the sensitivity", "upper"
        )
        return check_storable_amount(
            simplify_up(mechanism_type.compute_sensitivity(l0_sensitivity, linf_sensitivity)),
            "the sensitivity",
            "upper",
        )

    def _compute_sum_sensitivity(self, is_replaced: bool) -> Fraction:
        low, high = self._get_clipping_bounds()
        # One record contributes between 1 and `contributions` values.
        min_total, max_total = (
            min(low, low * self.contributions),
            max(high, high * self.contributions),
        )
        return max_total - min_total if is_replaced else max(-min_total, max_total)

    def _get_clipping_bounds(self) -> tuple[Fraction, Fraction]:
        high = require_input(
            self.upper, "upper", "give the public bound that values are clipped to"
        )
        if high <= self.lower:
            raise InputError.for_key(
                "upper", f"must be above the lower bound, {format_exact(self.lower)}"
            )
        return self.lower, high

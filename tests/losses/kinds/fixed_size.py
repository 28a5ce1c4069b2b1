from scipy import stats

from dptui.losses.kinds.fixed_size import FixedSizeBatchLoss, FixedSizeSampleLoss
from tests.losses import oracles
from tests.losses.builders import make_declared, make_gaussian, to_fraction


def _build_displacement_pair(records):
    """Two of eight records are drawn."""
    shifts = [(stats.hypergeom.pmf(n, 8, records, 2), n / 2) for n in (1, 2)]
    return oracles.build_normal_mixture_pair(shifts, [])


def _build_single_draw_pair(records):
    """One record is drawn, and reports its bit by randomized response. All the others hold 0."""
    return oracles.subsample_pair(oracles.build_approximate_dp_pair(1), records / 5)


EXAMPLES = [
    (FixedSizeBatchLoss(make_gaussian(2), to_fraction(0.25)), _build_displacement_pair),
    (FixedSizeSampleLoss(make_gaussian(2), to_fraction(0.25)), _build_displacement_pair),
    (FixedSizeSampleLoss(make_declared(1), to_fraction(0.2)), _build_single_draw_pair),
]

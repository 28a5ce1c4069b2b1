import itertools
import math

from scipy import stats

from dptui.losses.kinds.truncated import TruncatedBatchLoss
from tests.losses import oracles
from tests.losses.builders import to_fraction

OTHERS, RATE, MU = 6, 0.3, 0.4


def _enumerate_batch_sums(unit_record_count, maximum):
    """Yield each batch's probability and mean when the group's gradients oppose the others'."""
    for unit_draws, other_draws in itertools.product(
        range(unit_record_count + 1), range(OTHERS + 1)
    ):
        size = min(unit_draws + other_draws, maximum)
        drawn = stats.binom.pmf(unit_draws, unit_record_count, RATE) * stats.binom.pmf(
            other_draws, OTHERS, RATE
        )
        for kept in range(max(size - other_draws, 0), min(unit_draws, size) + 1):
            cases = math.comb(unit_draws, kept) * math.comb(other_draws, size - kept)
            yield drawn * cases / math.comb(unit_draws + other_draws, size), (2 * kept - size) * MU


def _make_example(maximum, is_replaced):
    def pair(records):
        without = list(_enumerate_batch_sums(0, maximum))
        if is_replaced:  # by records like the others
            sizes = range(OTHERS + records + 1)
            probabilities = stats.binom.pmf(sizes, OTHERS + records, RATE)
            without = [(probabilities[size], -min(size, maximum) * MU) for size in sizes]
        return oracles.build_normal_mixture_pair(
            list(_enumerate_batch_sums(records, maximum)), without
        )

    return TruncatedBatchLoss(
        to_fraction(MU) ** 2, to_fraction(RATE), OTHERS + 1, maximum, is_replaced
    ), pair


EXAMPLES = [_make_example(1, False), _make_example(4, False), _make_example(2, True)]

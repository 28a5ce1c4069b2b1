import numpy as np
from scipy import stats

from dptui.losses.kinds.balls_in_bins import BallsInBinsLoss
from tests.losses.builders import to_fraction

EDGES = np.concatenate(([-np.inf], np.arange(-7, 8, 0.2), [np.inf]))


def _build_two_bin_pair(records):
    def sums(first, second):
        cells = (-np.diff(stats.norm.sf(EDGES - count / 2)) for count in (first, second))
        return np.outer(*cells).ravel()

    probabilities = stats.binom.pmf(range(records + 1), records, 0.5)
    present = sum(probability * sums(n, records - n) for n, probability in enumerate(probabilities))
    return list(zip(present, sums(0, 0), strict=True))


EXAMPLES = [(BallsInBinsLoss(to_fraction(0.25), 2), _build_two_bin_pair)]

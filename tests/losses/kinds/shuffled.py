import numpy as np
from scipy import special, stats

from dptui.losses.kinds.shuffled import ShuffledLoss
from tests.losses.builders import to_fraction


def _make_example(epsilon, reports):
    """Randomized response, of which only the number of 1s is seen. All the others hold 0."""

    def ones(holders):
        laws = ((holders, special.expit(epsilon)), (reports - holders, special.expit(-epsilon)))
        return np.convolve(
            *(stats.binom.pmf(range(n + 1), n, probability) for n, probability in laws)
        )

    return ShuffledLoss(to_fraction(epsilon), reports), lambda k: list(
        zip(ones(k), ones(0), strict=True)
    )


EXAMPLES = [_make_example(2, 200), _make_example(0.5, 4)]

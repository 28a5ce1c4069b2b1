from dptui.losses.kinds.best_of import TRIAL_DISTRIBUTIONS, BestOfTrialsLoss
from tests.losses import oracles
from tests.losses.builders import make_gaussian, to_fraction
from tests.losses.test_best_of import build_best_trial_pair


def _make_example(drawn):
    def pair(records):
        trial = oracles.build_normal_mixture_pair([(1, records / 2)], [], width=0.2)
        return build_best_trial_pair(trial[20:-20], 10, drawn)

    return BestOfTrialsLoss(make_gaussian(2), to_fraction(10), drawn), pair


EXAMPLES = [_make_example(drawn) for drawn in TRIAL_DISTRIBUTIONS]

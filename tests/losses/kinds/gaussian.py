from tests.losses import oracles
from tests.losses.builders import make_gaussian

EXAMPLES = [(make_gaussian(2), lambda k: oracles.build_normal_mixture_pair([(1, k / 2)], []))]

from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import to_fraction

EXAMPLES = [
    (
        losses.ZcdpLoss(to_fraction(0.125)),
        lambda k: oracles.build_normal_mixture_pair([(1, k / 2)], []),
    ),
    (losses.ZcdpLoss(to_fraction(0.125)), lambda k: oracles.build_discrete_laplace_pair(k / 2, k)),
]

from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import make_declared, to_fraction

EXAMPLES = [
    (make_declared(0.7), lambda k: oracles.build_discrete_laplace_pair(0.7 * k, k)),
    (
        make_declared(0.5, 1e-5),
        lambda k: oracles.build_group_failure_pair(oracles.build_pure_dp_power(0.5), 1e-5, k),
    ),
    (
        losses.DiscreteLaplaceLoss(to_fraction(1.5), 3),
        lambda k: oracles.build_discrete_laplace_pair(1.5 * k, 3 * k),
    ),
    (
        losses.DiscreteLaplaceLoss(to_fraction(0.5), 1),
        lambda k: oracles.build_discrete_laplace_pair(0.5 * k, k),
    ),
]
EXAMPLES += [
    (
        losses.RandomizedResponseLoss(to_fraction(1), n),
        lambda k, n=n: oracles.compose_pairs(*[oracles.build_randomized_response_pair(1, n)] * k),
    )
    for n in (2, 6)
]

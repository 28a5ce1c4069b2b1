from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import make_declared, make_gaussian, make_sampled, to_fraction

EXAMPLES = [
    (
        make_sampled(make_gaussian(2), 0.1),
        lambda k: oracles.build_normal_mixture_pair(oracles.list_sampled_shifts(0.5, 0.1, k), []),
    ),
    (
        make_sampled(losses.RandomizedResponseLoss(to_fraction(2), 3), 0.2),
        lambda k: oracles.compose_pairs(
            *[oracles.subsample_pair(oracles.build_randomized_response_pair(2, 3), 0.2)] * k
        ),
    ),
    (
        make_sampled(make_declared(1, 1e-5), 0.2),
        lambda k: (
            oracles.subsample_pair(oracles.build_approximate_dp_pair(1, 1e-5), 0.2)
            if k == 1
            else None
        ),
    ),
]

from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import make_gaussian, make_laplace, to_fraction

_DELTA = 1e-7

EXAMPLES = [
    (
        losses.LossWithFailure(loss, to_fraction(_DELTA)),
        lambda k, power=power: oracles.build_group_failure_pair(power, _DELTA, k),
    )
    for loss, power in (
        (make_laplace(0.5), oracles.build_laplace_power(0.5)),
        (make_gaussian(2), oracles.build_gaussian_power(0.5)),
        (losses.ZcdpLoss(to_fraction(0.125)), oracles.build_gaussian_power(0.5)),
        (losses.RandomizedResponseLoss(to_fraction(0.5), 2), oracles.build_pure_dp_power(0.5)),
    )
]

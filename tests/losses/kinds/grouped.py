from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import compose_losses, make_declared

EXAMPLES = [
    (
        compose_losses(losses.GroupLoss(make_declared(0.25), 2), make_declared(0.5)),
        lambda k: oracles.compose_pairs(
            oracles.build_discrete_laplace_pair(0.5 * k, 2 * k),
            oracles.build_discrete_laplace_pair(0.5 * k, k),
        ),
    ),
    (
        losses.GroupLoss(make_declared(0.25, 1e-6), 2),
        lambda k: oracles.build_group_failure_pair(oracles.build_pure_dp_power(0.25), 1e-6, 2 * k),
    ),
]

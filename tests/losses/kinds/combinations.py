from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import (
    compose_losses,
    compose_parallel,
    make_declared,
    make_laplace,
    repeat_loss,
    to_fraction,
)


def _build_count_pair(*touches):
    """Geometric noise on counts, each with its ε and the number of records that touch it."""
    return oracles.compose_pairs(
        *(oracles.build_discrete_laplace_pair(e * n, n) for e, n in touches if n)
    )


def _build_partition_move_pair(records):
    """From one training run to another."""
    step = oracles.build_normal_mixture_pair([(0.1, 0.5)], [], width=0.5)
    return oracles.compose_pairs(step, oracles.reverse_pair(step)) if records == 1 else None


_STEP = losses.ReplacedGradientLoss(to_fraction(0.25), to_fraction(0.1))

EXAMPLES = [
    (
        compose_losses(repeat_loss(2, make_declared(0.5)), make_declared(1)),
        lambda k: _build_count_pair(*[(0.5, k)] * 2, (1, k)),
    ),
    (
        compose_parallel(make_declared(0.5), make_declared(1)),
        lambda k: _build_count_pair((0.5, k // 2), (1, k - k // 2)),
    ),
    (
        losses.ReplaceParallelComposition((make_declared(0.5), make_declared(1), make_laplace(1))),
        lambda k: _build_count_pair((0.5, k), (1, k)),
    ),
    (losses.ReplaceParallelComposition((_STEP, _STEP)), _build_partition_move_pair),
]

from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import to_fraction


def _build_replacement_pair(records):
    shifts = oracles.list_sampled_shifts(0.5, 0.1, records)
    return oracles.build_normal_mixture_pair(
        shifts, [(probability, -mean) for probability, mean in shifts]
    )


EXAMPLES = [
    (losses.ReplacedGradientLoss(to_fraction(0.25), to_fraction(0.1)), _build_replacement_pair)
]

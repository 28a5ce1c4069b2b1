from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import to_fraction

EXAMPLES = [
    (
        losses.BoundedRangeLoss(to_fraction(size)),
        lambda k, e=size, at=at: oracles.build_bounded_range_pair(e * k, at),
    )
    for size, at in ((0.5, 0.5), (9, 0.8))
]

from dptui.losses import tree as losses
from tests.losses import oracles
from tests.losses.builders import to_fraction


def _build_shifted_pair(sigma, shift):
    probabilities = [p for p, _ in oracles.build_discrete_gaussian_pair(sigma)]
    return list(zip(probabilities, probabilities[shift:], strict=False))


EXAMPLES = [
    (losses.DiscreteGaussianLoss(to_fraction(0.125)), lambda k: _build_shifted_pair(2, k)),
    (
        losses.DiscreteGaussianLoss(to_fraction(0.08), to_fraction(2)),
        lambda k: _build_shifted_pair(5, 2 * k),
    ),
]

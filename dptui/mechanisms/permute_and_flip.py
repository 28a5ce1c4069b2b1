"""Permute-and-flip (McKenna and Sheldon 2020): report the noisy maximum with exponential noise."""

from dptui.losses.tree import ApproximateDpLoss, PrivacyLoss
from dptui.mechanisms.pure import SelectionMechanism


class PermuteAndFlipMechanism(SelectionMechanism):
    """At least as accurate as the exponential mechanism, but not ε-bounded-range."""

    name, label = "permute-and-flip", "permute-and-flip"
    help = (
        "Selects the maximum after adding one-sided exponential noise to each score. At least "
        "as accurate as the exponential mechanism at the same ε, but with a higher ρ."
    )
    method_description = "picks the best score after exponential noise"
    error_description = "The shortfall is how far the selected score may be below the maximum."

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        return ApproximateDpLoss(self.charged_epsilon)

"""The exponential mechanism of McSherry and Talwar."""

from fractions import Fraction

from dptui.losses.tree import BoundedRangeLoss, PrivacyLoss
from dptui.mechanisms.pure import PureDpMechanism, SelectionMechanism


class ExponentialMechanism(SelectionMechanism):
    name, label = "exponential", "exponential"
    help = "Selects one of several candidates, with a probability exponential in its score."
    method_description = "picks with odds exp(score/scale)"
    error_description = "The shortfall is how far the selected score may be below the maximum."

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        return BoundedRangeLoss(self.charged_epsilon)

    def calibrate_to_rho(self, rho: Fraction, adjacency: str) -> PureDpMechanism:
        return super().calibrate_to_rho(4 * rho, adjacency)  # ρ = ε²/8: Cesar and Rogers 2021

"""The sparse vector technique, as AboveThreshold: Dwork and Roth 2014, Algorithm 1."""

import math

from dptui.losses.tree import ApproximateDpLoss, PrivacyLoss
from dptui.mechanisms.pure import SelectionMechanism


class SparseVectorMechanism(SelectionMechanism):
    name, label = "sparse-vector", "sparse vector"
    help = (
        "Tests any number of queries against a threshold, and stops at the first that passes. "
        "Each such stop counts as one run; the noisy values themselves must stay secret."
    )
    result_noun = "search"
    scale_factor = 4
    method_description = "Laplace noise on each query and half as much on the threshold"
    error_description = (
        "The shortfall is how far on the wrong side of the threshold a query may be judged."
    )

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        return ApproximateDpLoss(self.charged_epsilon)

    @staticmethod
    def compute_error_bound(candidate_count: int, failure_probability: float) -> float:
        """8(ln k + ln(2/β))·Δ/ε: Dwork and Roth 2014, Theorem 3.24."""
        return 2 * math.log(2 * candidate_count / failure_probability)

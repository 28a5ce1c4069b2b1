"""The common kinds of loss in one namespace, for building loss trees. See `kinds` for the rest."""

from dptui.losses.base.loss import PrivacyLoss
from dptui.losses.kinds.bounded_range import BoundedRangeLoss
from dptui.losses.kinds.combinations import (
    ParallelComposition,
    ReplaceParallelComposition,
    SequentialComposition,
)
from dptui.losses.kinds.concentrated import ZcdpLoss
from dptui.losses.kinds.discrete import (
    ApproximateDpLoss,
    DiscreteLaplaceLoss,
    RandomizedResponseLoss,
)
from dptui.losses.kinds.discrete_gaussian import DiscreteGaussianLoss
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.losses.kinds.grouped import GroupLoss
from dptui.losses.kinds.laplace import LaplaceLoss
from dptui.losses.kinds.replaced_gradient import ReplacedGradientLoss
from dptui.losses.kinds.sampled import PoissonSampledLoss
from dptui.losses.kinds.with_failure import LossWithFailure

__all__ = [
    "ApproximateDpLoss",
    "BoundedRangeLoss",
    "DiscreteGaussianLoss",
    "DiscreteLaplaceLoss",
    "GaussianLoss",
    "GroupLoss",
    "LaplaceLoss",
    "LossWithFailure",
    "ParallelComposition",
    "PoissonSampledLoss",
    "PrivacyLoss",
    "RandomizedResponseLoss",
    "ReplaceParallelComposition",
    "ReplacedGradientLoss",
    "SequentialComposition",
    "ZcdpLoss",
]

"""The registry of mechanisms and wrappers."""

from dptui.mechanisms.base import Mechanism, MechanismWrapper
from dptui.mechanisms.declared import DeclaredMechanism
from dptui.mechanisms.discrete_gaussian import DiscreteGaussianMechanism
from dptui.mechanisms.dp_ftrl import DpFtrlMechanism
from dptui.mechanisms.dp_sgd import DpSgdMechanism
from dptui.mechanisms.exponential import ExponentialMechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.laplace import DiscreteLaplaceMechanism, LaplaceMechanism
from dptui.mechanisms.permute_and_flip import PermuteAndFlipMechanism
from dptui.mechanisms.randomized_response import RandomizedResponseMechanism
from dptui.mechanisms.repetition import RepeatedMechanism
from dptui.mechanisms.sampling import SubsampledMechanism
from dptui.mechanisms.shuffling import ShuffledMechanism
from dptui.mechanisms.sparse_vector import SparseVectorMechanism
from dptui.mechanisms.threshold import ThresholdedMechanism
from dptui.mechanisms.trials import BestOfTrialsMechanism

_MECHANISM_TYPES: tuple[type[Mechanism], ...] = (
    DeclaredMechanism,
    LaplaceMechanism,
    GaussianMechanism,
    DiscreteLaplaceMechanism,
    DiscreteGaussianMechanism,
    ExponentialMechanism,
    PermuteAndFlipMechanism,
    SparseVectorMechanism,
    RandomizedResponseMechanism,
    DpSgdMechanism,
    DpFtrlMechanism,
)
MECHANISMS = {mechanism_type.name: mechanism_type for mechanism_type in _MECHANISM_TYPES}

WRAPPERS: tuple[type[MechanismWrapper], ...] = (
    ThresholdedMechanism,
    RepeatedMechanism,
    ShuffledMechanism,
    BestOfTrialsMechanism,
    SubsampledMechanism,
)
"""In nesting order, innermost first."""

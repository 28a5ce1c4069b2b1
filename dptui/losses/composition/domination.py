"""Whether one release may be substituted for another in a frozen plan."""

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction

from dptui.losses.base.loss import PrivacyLoss
from dptui.losses.bounds import UnsupportedBoundError
from dptui.losses.factors.dominance import product_dominates
from dptui.losses.factors.flatten import flatten_loss

_SUMMARIES: tuple[Callable[[PrivacyLoss], Fraction], ...] = (
    lambda loss: loss.get_guarantee().epsilon,
    lambda loss: loss.get_guarantee().delta,
    lambda loss: loss.get_rho(),
    lambda loss: loss.get_failure_delta(),
)


def loss_dominates(planned_loss: PrivacyLoss, loss: PrivacyLoss) -> bool:
    """Check that every bound on `planned_loss` provably holds for `loss`.

    More noise, a lower rate, fewer steps and meeting a declared guarantee all qualify.

    Args:
        planned_loss: The loss in the frozen plan, for a whole privacy unit, because group
            privacy can change which loss is larger.
        loss: The substitute, for the same privacy unit.

    Returns:
        True if dominance is proved. False may mean unknown.
    """
    if planned_loss == loss:
        return True
    with suppress(UnsupportedBoundError):
        if planned_loss.is_worst_case_for(loss):
            return True
    # A plan's ε may come from its exact summaries, whose order float rounding could hide.
    is_dominating = product_dominates(
        flatten_loss(planned_loss).product, flatten_loss(loss).product
    )
    return is_dominating and all(
        _is_summary_dominated(summary, planned_loss, loss) for summary in _SUMMARIES
    )


def _is_summary_dominated(
    summary: Callable[[PrivacyLoss], Fraction], planned_loss: PrivacyLoss, loss: PrivacyLoss
) -> bool:
    try:
        upper_bound = summary(planned_loss)
    except UnsupportedBoundError:
        return True
    with suppress(UnsupportedBoundError):
        return summary(loss) <= upper_bound
    return False

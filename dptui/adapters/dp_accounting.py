"""A dp-accounting `PrivacyAccountant` that uses dptui's PLD accounting."""

import math
from fractions import Fraction

from dp_accounting import DpEvent, NeighboringRelation, PrivacyAccountant

from dptui.accounting.unit_loss import build_unit_loss
from dptui.adapters.events import NOT_PRIVATE, EventContext, convert_event
from dptui.losses.composition.tight import compute_delta_bound, compute_epsilon_bound
from dptui.losses.tree import PrivacyLoss
from dptui.mechanisms.adjacency import ADD_REMOVE, REPLACE, ZERO_OUT
from dptui.mechanisms.privacy_parameters import PrivacyParameters, parse_privacy_parameters
from dptui.model.dataset import Dataset
from dptui.values.errors import InputError
from dptui.values.rounding import to_float_up

ADJACENCY_BY_RELATION = {
    NeighboringRelation.ADD_OR_REMOVE_ONE: ADD_REMOVE,
    NeighboringRelation.REPLACE_SPECIAL: ZERO_OUT,
    NeighboringRelation.REPLACE_ONE: REPLACE,
}


def _get_children(event: DpEvent) -> list[DpEvent]:
    return [event.event] if hasattr(event, "event") else list(getattr(event, "events", ()))


class Accountant(PrivacyAccountant):  # type: ignore[misc]
    """Computes a tight ε. Like `PLDAccountant`, it requires events that are fixed in advance.

    Args:
        neighboring_relation: The adjacency under which events are composed.
    """

    def __init__(
        self, neighboring_relation: NeighboringRelation = NeighboringRelation.ADD_OR_REMOVE_ONE
    ) -> None:
        super().__init__(neighboring_relation)
        self._context = EventContext(
            Dataset(adjacency=ADJACENCY_BY_RELATION[neighboring_relation]), "event"
        )
        self._entries: list[tuple[PrivacyParameters, int]] = []
        self._is_private = True

    def _maybe_compose(
        self, event: DpEvent, count: int, do_compose: bool
    ) -> PrivacyAccountant.CompositionErrorDetails | None:
        try:
            # `supports` calls this method with a `count` of 0.
            releases = convert_event(event, count if do_compose else count or 1, self._context)
            entries = [self._parse_entry(**keys) for keys in releases if keys != NOT_PRIVATE]
        except InputError as error:
            # The interface reports the innermost unsupported event.
            child_errors = (self._maybe_compose(child, 1, False) for child in _get_children(event))
            return next(filter(None, child_errors), None) or self.CompositionErrorDetails(
                invalid_event=event, error_message=str(error)
            )
        if do_compose:
            self._entries += entries
            self._is_private &= NOT_PRIVATE not in releases
        return None

    def _parse_entry(
        self, count: int, note: str = "", **keys: object
    ) -> tuple[PrivacyParameters, int]:
        parameters = parse_privacy_parameters(keys)
        if problems := parameters.validate_new_spend(self._context.dataset):
            raise InputError(*problems)
        parameters.get_loss(self._context.adjacency)  # raises if this adjacency has no bound
        return parameters, count

    def _compose_loss(self) -> PrivacyLoss:
        return build_unit_loss(self._entries, self._context.dataset)

    def get_epsilon(self, target_delta: float) -> float:
        """Return an upper bound on ε at `target_delta`; infinity after a non-private event.

        Raises:
            ValueError: `target_delta` is not in [0, 1].
        """
        if not 0 <= target_delta <= 1:
            raise ValueError(f"target_delta must be from 0 to 1, not {target_delta}")
        if not self._is_private:
            return math.inf
        return to_float_up(
            compute_epsilon_bound(self._compose_loss(), Fraction(str(target_delta))).epsilon
        )

    def get_delta(self, target_epsilon: float) -> float:
        """Return an upper bound on δ at `target_epsilon`; 1 after a non-private event.

        Raises:
            ValueError: `target_epsilon` is negative or NaN.
        """
        if not target_epsilon >= 0:
            raise ValueError(f"target_epsilon must be 0 or more, not {target_epsilon}")
        if not self._is_private:
            return 1.0
        return to_float_up(compute_delta_bound(self._compose_loss(), float(target_epsilon)))

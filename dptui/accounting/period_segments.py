"""Segments of consecutive periods with equal query counts, and the search for their peaks."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from heapq import heappop, heappush
from itertools import count as counter
from typing import NamedTuple

from dptui.accounting import periods
from dptui.accounting.charge import Charge
from dptui.accounting.unit_loss import QueryEntry
from dptui.accounting.usage import BudgetUsage
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.values.date_ranges import Calendar, DateRange
from dptui.values.rounding import to_float_up

type QueryCounts = dict[int, int]
"""Query counts by query type index."""
type WeightFunction = Callable[[PrivacyParameters], Iterable[tuple[Hashable, Fraction | int]]]
type _Weights = dict[Hashable, Fraction | int]

_DOMINANCE_LOOKBACK = 6
_MAX_SCALE_BITS = 4_096
_MAX_EXHAUSTIVE_SEGMENTS, _BRANCHING_FACTOR, _MAX_EVALUATIONS = 12, 4, 24


class PeriodSegment(NamedTuple):
    first: int
    last: int
    """`first` and `last` are inclusive period indices."""
    frozen_counts: QueryCounts
    """The counts of the frozen plan. Queries of the same type in excess of them are unplanned."""
    charged_counts: QueryCounts
    trial_counts: QueryCounts


class SegmentSweep:
    """A sweep over the periods of three `layers`: the frozen plan, the charges and the trial."""

    def __init__(
        self,
        calendar: Calendar,
        span: DateRange | None,
        layers: tuple[Sequence[Charge], Sequence[Charge], Sequence[Charge]],
        get_key: Callable[[Charge], Hashable],
    ) -> None:
        low, high = calendar.get_period_indices(span or DateRange())
        if trial := [periods.get_coverage(charge, calendar)[0] for charge in layers[2]]:
            low = max(low, min(coverage.first_indices[0] for coverage in trial))
            high = min(high, max(coverage.last_indices[-1] for coverage in trial))
        self._query_types: list[Charge] = []
        self._contributions = []
        type_indices: dict[Hashable, int] = {}
        for layer, charges in enumerate(layers):
            for charge in charges:
                coverage, multiplicity = periods.get_coverage(charge, calendar)
                type_index = type_indices.setdefault(get_key(charge), len(type_indices))
                if type_index == len(self._query_types):
                    self._query_types.append(charge)
                elif not self._query_types[type_index].terms.delta:  # δ allows unplanned use
                    self._query_types[type_index] = charge
                if changes := coverage.clip_changes(low, high):
                    self._contributions.append((changes, (layer, type_index), multiplicity))
        self._is_frozen = bool(layers[0])
        self._trial_types = {type_indices[get_key(charge)] for charge in layers[2]}

    def get_entries(self, counts: QueryCounts) -> list[QueryEntry]:
        return [
            (self._query_types[type_index].terms, count) for type_index, count in counts.items()
        ]

    def get_charges(self, counts: QueryCounts) -> list[Charge]:
        return [
            self._query_types[type_index]._replace(count=count)
            for type_index, count in counts.items()
        ]

    def _iter_segments(self) -> Iterator[tuple[PeriodSegment, set[int], bool]]:
        """Yield (segment, changed query types, whether it is selected).

        The count dictionaries are mutated between iterations, so copy a segment to keep it.
        """
        layers: tuple[QueryCounts, QueryCounts, QueryCounts] = {}, {}, {}
        for first, last, changes in periods.sweep_periods(self._contributions):
            for (layer, type_index), change in changes.items():
                if count := layers[layer].get(type_index, 0) + change:
                    layers[layer][type_index] = count
                else:
                    layers[layer].pop(type_index, None)
            is_selected = bool(layers[2]) if self._trial_types else any(layers)
            yield (
                PeriodSegment(first, last, *layers),
                {type_index for _, type_index in changes},
                is_selected,
            )

    def list_segments(self) -> list[PeriodSegment]:
        return [
            _copy_segment(segment)
            for segment, _, is_selected in self._iter_segments()
            if is_selected
        ]

    def find_peaks(
        self, get_weights: WeightFunction | None = None, includes_unused_plan: bool = True
    ) -> list[PeriodSegment]:
        """Return the segments that no recent segment dominates. Of equal ones, keep the first."""
        weights_by_type = _scale_to_integers(
            [
                list(get_weights(x.terms)) if get_weights else [(type_index, 1)]
                for type_index, x in enumerate(self._query_types)
            ]
        )
        amounts: dict[int, tuple[int, ...]] = {}
        weights: _Weights = {}
        candidates: list[tuple[PeriodSegment, _Weights]] = []
        for segment, changed_types, is_selected in self._iter_segments():
            for type_index in changed_types:
                old, new = (
                    amounts.get(type_index),
                    self._get_monotone_counts(segment, type_index, includes_unused_plan),
                )
                amounts[type_index] = new
                for index, change in enumerate(
                    map(int.__sub__, new, old, strict=True) if old else new
                ):
                    if change:
                        pairs = weights_by_type[type_index] if index < 2 else [(type_index, 1)]
                        periods.apply_changes(
                            weights, [((index, key), x * change) for key, x in pairs]
                        )
            recent = candidates[-_DOMINANCE_LOOKBACK:]
            if is_selected and not any(
                _is_dominated(weights, other) for _, other in reversed(recent)
            ):
                undominated = [other for other in recent if not _is_dominated(other[1], weights)]
                candidates[-_DOMINANCE_LOOKBACK:] = [
                    *undominated,
                    (_copy_segment(segment), weights.copy()),
                ]
        distinct: dict[Hashable, PeriodSegment] = {}
        for segment, weights in candidates:
            distinct.setdefault(frozenset(weights.items()), segment)
        return list(distinct.values())

    def _get_monotone_counts(
        self, segment: PeriodSegment, type_index: int, includes_unused_plan: bool
    ) -> tuple[int, ...]:
        """Return counts in which usage is monotone. The first two get the accountant's weights."""
        charged, trial = (
            segment.charged_counts.get(type_index, 0),
            segment.trial_counts.get(type_index, 0),
        )
        if not self._is_frozen:
            return charged, 0, trial
        frozen = segment.frozen_counts.get(type_index, 0)
        # A trial type's excess may be negative: fewer unused slots mean a higher usage.
        excess = charged - frozen if type_index in self._trial_types else max(charged - frozen, 0)
        return frozen, 0 if includes_unused_plan else min(charged, frozen), trial, excess

    def prune_by_bound(
        self, peaks: list[PeriodSegment], compute_usage: Callable[[PeriodSegment], BudgetUsage]
    ) -> list[PeriodSegment]:
        """Return a few segments that bound all `peaks`, by branch and bound, for slow accountants.

        Adjacent segments are bounded by an envelope with their maximum count of each query type.
        The envelope with the highest usage is split until it is a single segment, or until it fits
        and `_MAX_EVALUATIONS` envelopes have been evaluated.
        """
        if len(peaks) <= _MAX_EXHAUSTIVE_SEGMENTS:
            return peaks
        heap: list[tuple[bool, float, int, PeriodSegment, list[PeriodSegment]]] = []
        order = counter()
        members = peaks
        while True:
            size = -(-len(members) // _BRANCHING_FACTOR)
            for start in range(0, len(members), size):
                branch = members[start : start + size]
                usage = compute_usage(envelope := self._compute_envelope(branch))
                heappush(
                    heap,
                    (usage.fits, -to_float_up(usage.epsilon or 0.0), next(order), envelope, branch),
                )
            fits, _, _, _, members = heap[0]
            if len(members) == 1 or (fits and len(heap) >= _MAX_EVALUATIONS):
                return sorted(
                    (envelope for *_, envelope, _ in heap), key=lambda segment: segment.first
                )
            heappop(heap)

    def _compute_envelope(self, segments: Sequence[PeriodSegment]) -> PeriodSegment:
        if len(segments) == 1:
            return segments[0]
        _, _, *layers = zip(*segments, strict=True)
        frozen, charged, trial = map(_merge_max_counts, layers)
        for type_index in frozen.keys() & (charged.keys() | self._trial_types):
            excess = max(
                segment.charged_counts.get(type_index, 0) - segment.frozen_counts.get(type_index, 0)
                for segment in segments
            )
            if excess > 0 or (type_index in self._trial_types and frozen[type_index] + excess):
                charged[type_index] = frozen[type_index] + excess
        largest_segment = max(
            segments,
            key=lambda segment: (
                sum(segment.frozen_counts.values()) + sum(segment.charged_counts.values())
            ),
        )
        return PeriodSegment(largest_segment.first, largest_segment.last, frozen, charged, trial)


def _copy_segment(segment: PeriodSegment) -> PeriodSegment:
    return PeriodSegment(
        segment.first,
        segment.last,
        segment.frozen_counts.copy(),
        segment.charged_counts.copy(),
        segment.trial_counts.copy(),
    )


def _merge_max_counts(count_maps: Iterable[QueryCounts]) -> QueryCounts:
    pairs = {pair: None for counts in count_maps for pair in counts.items()}
    return dict(sorted(pairs, key=lambda pair: pair[1]))


def _is_dominated(weights: _Weights, others: _Weights) -> bool:
    """Whether `weights` ≤ `others` by key. A missing weight is 0; only a trial type's is < 0."""
    for key, weight in weights.items():
        if weight > others.get(key, 0):
            return False
    return all(others[key] > 0 for key in others.keys() - weights.keys())


def _scale_to_integers(
    weights: list[list[tuple[Hashable, Fraction | int]]],
) -> list[list[tuple[Hashable, Fraction | int]]]:
    """Scale `weights` to integers, which add far faster, unless the scale is too large."""
    scale = 1
    for denominator in {x.denominator for pairs in weights for _, x in pairs}:
        if (scale := math.lcm(scale, denominator)).bit_length() > _MAX_SCALE_BITS:
            return weights
    return [[(key, int(x * scale)) for key, x in pairs] for pairs in weights]

"""Parallel composition (McSherry 2009): the worst case over nested partition membership.

A partitioning splits the data into disjoint partitions, and a record is in one of them. So the cost
is the maximum over the partitions of a partitioning, and the sum over partitionings. Under replace
adjacency, a record can also move from one partition to another.
"""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from heapq import nlargest
from itertools import takewhile
from typing import NamedTuple

from dptui.losses.bounds import ZERO, add_fractions

type PartitionPath = tuple[str, ...]
"""Alternating names: partitioning, partition, partitioning, partition…"""


class CostAlgebra[Item, Cost](NamedTuple):
    """The composition operators of one cost type: fractions, privacy losses or linear functions."""

    compose_sequential: Callable[[list[Item], list[Cost]], Cost]
    """Composes a node's own items with the cost of each of its partitionings."""
    compose_parallel: Callable[[list[Cost]], Cost]
    compose_top_two: Callable[[list[Cost]], Cost]
    """Composes the two highest of at least two costs."""

    def compose_replacement(
        self, add_remove_cost: list[Cost], nested_replace_costs: list[Cost]
    ) -> Cost:
        """Return the cost of a record that moves between partitions, or within one of them."""
        return self.compose_parallel([self.compose_top_two(add_remove_cost), *nested_replace_costs])


FRACTION_ALGEBRA: CostAlgebra[Fraction, Fraction] = CostAlgebra(
    lambda items, inner: sum(items + inner, ZERO), max, lambda costs: sum(nlargest(2, costs), ZERO)
)


class PartitionNode[Item]:
    """A node of the partition tree: the items charged to it, and its nested partitionings."""

    def __init__(self, located_items: Iterable[tuple[PartitionPath, Item]] = ()) -> None:
        self.items: list[Item] = []
        self.partitions: dict[str, dict[str, PartitionNode[Item]]] = {}
        for path, item in located_items:
            self.get_or_create_node(path).items.append(item)

    def get_or_create_node(self, path: PartitionPath) -> PartitionNode[Item]:
        if not path:
            return self
        parts = self.partitions.setdefault(path[0], {})
        if path[1] not in parts:
            parts[path[1]] = PartitionNode()
        return parts[path[1]].get_or_create_node(path[2:])

    def compute_add_remove_cost[Cost](self, algebra: CostAlgebra[Item, Cost]) -> Cost:
        """Return the worst-case cost of a record that is in one partition of each partitioning."""
        inner = [
            algebra.compose_parallel(
                [part.compute_add_remove_cost(algebra) for part in parts.values()]
            )
            for parts in self.partitions.values()
        ]
        return algebra.compose_sequential(self.items, inner)

    def compute_replace_cost[Cost](self, algebra: CostAlgebra[Item, Cost]) -> Cost:
        """Return the worst-case cost of a record that may change partition at any depth."""
        return algebra.compose_sequential(
            self.items,
            [self.compute_partitioning_replace_cost(name, algebra) for name in self.partitions],
        )

    def compute_partitioning_replace_cost[Cost](
        self, partition: str, algebra: CostAlgebra[Item, Cost]
    ) -> Cost:
        parts = list(self.partitions[partition].values())
        if len(parts) == 1:
            return parts[0].compute_replace_cost(algebra)
        nested_replace_costs = [
            part.compute_replace_cost(algebra) for part in parts if part.partitions
        ]
        return algebra.compose_replacement(
            [part.compute_add_remove_cost(algebra) for part in parts], nested_replace_costs
        )


def find_common_path(paths: Iterable[PartitionPath]) -> PartitionPath:
    """Return the path of the smallest partition that contains all of `paths`."""
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    common = tuple(names[0] for names in levels)
    return common[: len(common) // 2 * 2]


class _TopTwoCosts(NamedTuple):
    """The two highest partition costs of a partitioning. Costs only grow, so these suffice."""

    name: str = ""
    first: Fraction = ZERO
    second: Fraction = ZERO
    nested_replace_cost: Fraction = ZERO

    @property
    def replace_cost(self) -> Fraction:
        return FRACTION_ALGEBRA.compose_replacement(
            [self.first, self.second], [self.nested_replace_cost]
        )

    def apply_update(self, name: str, total: Fraction, replace_cost: Fraction) -> _TopTwoCosts:
        nested_replace_cost = max(self.nested_replace_cost, replace_cost)
        if name == self.name:
            return _TopTwoCosts(name, total, self.second, nested_replace_cost)
        if total > self.first:
            return _TopTwoCosts(name, total, self.first, nested_replace_cost)
        return _TopTwoCosts(self.name, self.first, max(self.second, total), nested_replace_cost)


class RecordCostAccumulator:
    """The running total of the worst-case record. An update never revisits earlier costs."""

    __slots__ = (
        "_add_remove_total",
        "_children",
        "_is_replace",
        "_replace_increment",
        "_top_costs",
    )

    def __init__(self, is_replace: bool = False) -> None:
        self._is_replace = is_replace
        self._add_remove_total = self._replace_increment = ZERO
        self._top_costs: dict[str, _TopTwoCosts] = {}
        self._children: dict[PartitionPath, RecordCostAccumulator] = {}

    def get_total_with(
        self, path: PartitionPath, amount: Fraction, commit: bool = False
    ) -> Fraction:
        """Return the total with `amount` charged to `path`; `commit` stores the charge."""
        add_remove_cost, increment = self._charge(path, amount, commit)
        return add_remove_cost + increment if self._is_replace else add_remove_cost

    def _charge(
        self, path: PartitionPath, amount: Fraction, commit: bool
    ) -> tuple[Fraction, Fraction]:
        increment = self._replace_increment
        if not amount:
            return self._add_remove_total, increment
        if path:
            part = self._children.get(path[:2]) or RecordCostAccumulator(self._is_replace)
            child_total, child_increment = part._charge(path[2:], amount, commit)
            old = self._top_costs.get(path[0]) or _TopTwoCosts()
            new = old.apply_update(
                path[1], child_total, child_total + child_increment if self._is_replace else ZERO
            )
            amount = new.first - old.first
            if self._is_replace:
                increment += new.replace_cost - old.replace_cost - amount
            if commit:
                self._children[path[:2]], self._top_costs[path[0]] = part, new
        add_remove_cost = add_fractions(self._add_remove_total, amount)
        if commit:
            self._add_remove_total, self._replace_increment = add_remove_cost, increment
        return add_remove_cost, increment

    def iter_subtotals(
        self, is_worst: bool = True
    ) -> Iterator[tuple[PartitionPath, Fraction, bool]]:
        """Yield (path, worst-case total, whether the worst-case record is in it) per partition."""
        for (partition, name), part in sorted(self._children.items()):
            is_max = is_worst and self._top_costs[partition].name == name
            yield (partition, name), part._add_remove_total, is_max
            for path, subtotal, is_nested_max in part.iter_subtotals(is_max):
                yield (partition, name, *path), subtotal, is_nested_max


class _PartitioningTotals(NamedTuple):
    per_record: RecordCostAccumulator
    records: int
    """The maximum number of one privacy unit's records in all the partitions together."""
    summed: Fraction = ZERO
    total: Fraction = ZERO


class RecordCounts(NamedTuple):
    """How many of one privacy unit's records a release reads, and how many the unit has."""

    read_count: int
    total_count: int


class UnitCostAccumulator:
    """The running total of the worst-case privacy unit, whose records may span partitions.

    A release that costs c for k of a unit's records costs at most jc/k for j of them. So the total
    is bounded both by all the records being in the partition with the highest per-record cost, and
    by the sum over all partitions.
    """

    __slots__ = ("_is_replace", "_partitions", "_total")

    def __init__(self, is_replace: bool) -> None:
        self._is_replace = is_replace
        self._partitions: dict[str, _PartitioningTotals] = {}
        self._total = ZERO

    def get_total_with(
        self, path: PartitionPath, amount: Fraction, records: RecordCounts, commit: bool
    ) -> Fraction:
        """Return the total with `amount`, the cost of `records`, charged to `path`.

        `commit` stores the charge.
        """
        if not amount:
            return self._total
        if path:
            old = self._partitions.get(path[0]) or _PartitioningTotals(
                RecordCostAccumulator(self._is_replace), 1
            )
            max_records = max(old.records, records.total_count)
            summed = add_fractions(old.summed, amount)
            if max_records == 1:
                worst = old.per_record.get_total_with(path, amount, commit)
            else:
                worst = min(
                    max_records
                    * old.per_record.get_total_with(path, amount / records.read_count, commit),
                    summed,
                )
            amount = worst - old.total
            if commit:
                self._partitions[path[0]] = _PartitioningTotals(
                    old.per_record, max_records, summed, worst
                )
        total = add_fractions(self._total, amount)
        if commit:
            self._total = total
        return total

    def iter_subtotals(self) -> Iterator[tuple[PartitionPath, Fraction, bool]]:
        for _, partition in sorted(self._partitions.items()):
            for path, subtotal, is_worst in partition.per_record.iter_subtotals():
                yield path, min(subtotal * partition.records, partition.total), is_worst

"""Builds the loss tree of one privacy unit from queries, their partitions and their samples."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from dptui.accounting.parallel_composition import (
    CostAlgebra,
    PartitionNode,
    PartitionPath,
    find_common_path,
)
from dptui.losses import tree as losses
from dptui.losses.bounds import UnsupportedBoundError
from dptui.losses.tree import PrivacyLoss
from dptui.mechanisms.adjacency import ADD_REMOVE, REPLACE
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.sampling import compute_bounded_rate
from dptui.model.dataset import Dataset

type QueryEntry = tuple[PrivacyParameters, int]
"""Privacy parameters, and the number of queries that have them."""


def sum_counts[Key: Hashable, Kind: Hashable](counts: Iterable[tuple[Key, int]]) -> Counter[Key]:
    totals: Counter[Key] = Counter()
    for key, count in counts:
        totals[key] += count
    return totals


def merge_entries(entries: Iterable[QueryEntry]) -> list[QueryEntry]:
    """Return one entry for each distinct `PrivacyParameters`, with the sum of its counts."""
    counts: dict[PrivacyParameters, int] = {}
    for parameters, count in entries:
        counts[parameters] = counts.get(parameters, 0) + count
    return list(counts.items())


def get_amplifying_sample(parameters: PrivacyParameters, dataset: Dataset) -> str | None:
    """Return the name of the shared sample of `parameters`, if it amplifies privacy.

    Poisson sampling hides that a record is present, so it amplifies under add-remove only.
    """
    return (
        parameters.shared_sample if parameters.sample and dataset.adjacency == ADD_REMOVE else None
    )


def get_record_loss(
    parameters: PrivacyParameters, dataset: Dataset, group_size: int | None = None
) -> PrivacyLoss:
    """Return the per-record loss of one query, for a group of at least `group_size` records.

    `group_size` defaults to the release's `appearances`. A shared sample is amplified later.
    """
    return parameters.apply_contribution_bound(dataset, group_size).get_loss(dataset.adjacency)


def build_group_loss(loss: PrivacyLoss, records: int) -> PrivacyLoss:
    return losses.GroupLoss(loss, records) if records > 1 else loss


_LOSS_ALGEBRA: CostAlgebra[tuple[PrivacyLoss, int], PrivacyLoss] = CostAlgebra(
    lambda items, inner: losses.SequentialComposition((*items, *((loss, 1) for loss in inner))),
    lambda options: options[0] if len(options) == 1 else losses.ParallelComposition(tuple(options)),
    lambda options: losses.ReplaceParallelComposition(tuple(options)),
)
type _LocatedEntry = tuple[PartitionPath, PrivacyParameters, int]


def _compute_group_loss(
    located: Iterable[_LocatedEntry], dataset: Dataset, can_move: bool, group_size: int
) -> PrivacyLoss:
    """Return the loss of `group_size` records, which change partition only if `can_move`."""
    root: PartitionNode[tuple[PrivacyLoss, int]] = PartitionNode()
    samples: dict[str, list[_LocatedEntry]] = defaultdict(list)
    for path, parameters, count in located:
        if sample := get_amplifying_sample(parameters, dataset):
            samples[sample].append((path, parameters, count))
        else:
            root.get_or_create_node(path).items.append(
                (get_record_loss(parameters, dataset, group_size), count)
            )
    for members in samples.values():
        sampled = PartitionNode(
            (path, (get_record_loss(parameters, dataset), count))
            for path, parameters, count in members
        )
        rate = max(parameters.amplification_rate for _, parameters, _ in members)
        person_records = max(
            parameters.get_records_per_unit(dataset) for _, parameters, _ in members
        )
        rate = compute_bounded_rate(rate, person_records - group_size)
        common_path = find_common_path(path for path, _, _ in members)
        root.get_or_create_node(common_path).items.append(
            (losses.PoissonSampledLoss(sampled.compute_add_remove_cost(_LOSS_ALGEBRA), rate), 1)
        )
    is_replace = can_move and dataset.adjacency == REPLACE
    return build_group_loss(
        root.compute_replace_cost(_LOSS_ALGEBRA)
        if is_replace
        else root.compute_add_remove_cost(_LOSS_ALGEBRA),
        group_size,
    )


def build_unit_loss(
    entries: Sequence[QueryEntry], dataset: Dataset, can_move: bool = True
) -> PrivacyLoss:
    """Return one privacy unit's loss from all `entries`, each at its own group size."""
    sized_entries = [
        (parameters, count, parameters.get_group_size(dataset))
        for parameters, count in merge_entries(entries)
    ]
    if all(
        k == parameters.get_records_per_unit(dataset) == dataset.appearances
        for parameters, _, k in sized_entries
    ):
        located = [(parameters.path, parameters, count) for parameters, count, _ in sized_entries]
        return _compute_group_loss(located, dataset, can_move, dataset.appearances)
    return build_mixed_group_loss(sized_entries, dataset, can_move)


def build_mixed_group_loss(
    sized_entries: Sequence[tuple[PrivacyParameters, int, int]],
    dataset: Dataset,
    can_move: bool = True,
) -> PrivacyLoss:
    """Return the loss of `sized_entries`, which are (parameters, count, group size).

    A unit's records may span partitions. So either every query on a partitioning is charged at the
    maximum group size among them, or parallel composition is not applied to that partitioning.
    """
    partitions: dict[PartitionPath, list[tuple[PrivacyParameters, int, int]]] = defaultdict(list)
    for entry in sized_entries:
        partitions[entry[0].path[:1]].append(entry)
    selected: list[tuple[_LocatedEntry, int]] = []
    for partition, members in partitions.items():
        max_records = max(
            max(records, parameters.get_records_per_unit(dataset))
            for parameters, _, records in members
        )
        options: list[list[tuple[_LocatedEntry, int]]] = [[(((), t, n), k) for t, n, k in members]]
        if partition:
            options.insert(
                0,
                [
                    ((parameters.path, parameters, count), max_records)
                    for parameters, count, _ in members
                ],
            )
            with suppress(UnsupportedBoundError):
                options = sorted(
                    options, key=lambda o: _compose_by_group_size(o, dataset, can_move).get_rho()
                )
        selected += options[0]
    return _compose_by_group_size(selected, dataset, can_move)


def _compose_by_group_size(
    sized_entries: Sequence[tuple[_LocatedEntry, int]], dataset: Dataset, can_move: bool
) -> PrivacyLoss:
    """Compose one group loss per group size.

    A shared sample is amplified only once, so its queries stay in one group.
    """
    max_group_sizes: dict[str | None, int] = defaultdict(int)
    for (_, parameters, _), records in sized_entries:
        if sample := get_amplifying_sample(parameters, dataset):
            max_group_sizes[sample] = max(max_group_sizes[sample], records)
    groups: dict[int, list[_LocatedEntry]] = defaultdict(list)
    for located, records in sized_entries:
        groups[max_group_sizes[get_amplifying_sample(located[1], dataset)] or records].append(
            located
        )
    group_losses = [_compute_group_loss(groups[size], dataset, can_move, size) for size in groups]
    return (
        group_losses[0]
        if len(group_losses) == 1
        else losses.SequentialComposition(tuple((loss, 1) for loss in group_losses))
    )

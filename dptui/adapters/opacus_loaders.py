"""Checks that a PyTorch `DataLoader` draws records as the DP-SGD bounds assume."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray
from torch.utils import data

from dptui.adapters.opacus_accumulation import AccumulationTracker
from dptui.model.dataset import Dataset
from dptui.values.errors import InputError

_SAMPLER_HINT = "use shuffle=True or poisson_sampling=True"


def get_epoch_sampler(loader: Any, allows_fixed_order: bool) -> Any:
    """Return the sampler of `loader`. Raise InputError unless an epoch is one permutation."""
    sampler = loader.batch_sampler
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
        if isinstance(sampler, _ObservedSampler):
            sampler = sampler.sampler
        if type(sampler) is data.SubsetRandomSampler:
            return sampler
        if type(sampler) is data.RandomSampler:
            if not sampler.replacement and len(sampler) <= len(sampler.data_source):
                return sampler
        elif type(sampler) is data.SequentialSampler:
            if allows_fixed_order:
                return sampler
            reason = "with a SequentialSampler, removing one record shifts every later batch"
            raise InputError.for_key(
                "data_loader", f"{reason}, which has no bound here; {_SAMPLER_HINT}"
            )
    name = "unbatched loader" if sampler is None else type(sampler).__name__
    reason = f"this {name} may yield a record twice in an epoch, which has no bound here"
    raise InputError.for_key("data_loader", f"{reason}; {_SAMPLER_HINT}")


def check_whole_dataset(loader: Any) -> None:
    """Raise InputError if `loader` selects a subset, which Poisson sampling would ignore."""
    sampler = getattr(loader.batch_sampler, "sampler", None)
    sampler = sampler.sampler if isinstance(sampler, _ObservedSampler) else sampler
    if isinstance(sampler, data.SubsetRandomSampler) and len(sampler) < len(loader.dataset):
        reason = "Poisson sampling replaces its SubsetRandomSampler and reads the whole dataset"
        raise InputError.for_key("data_loader", f"{reason}; wrap the dataset in a Subset instead")


def check_repeated_indices(
    torch_dataset: Any, sampler: Any, dataset: Dataset, appearances: int
) -> None:
    """Raise InputError if indices repeat a record more often than `appearances` covers."""
    if isinstance(sampler, data.SubsetRandomSampler):
        torch_dataset = data.Subset(torch_dataset, sampler.indices)
    if not isinstance(torch_dataset, data.Subset | data.ConcatDataset):
        return
    copy_count = int(np.bincount(_list_record_ids(torch_dataset, {})).max(initial=0))
    if copy_count > 1 and appearances < (required := copy_count * dataset.appearances):
        reason = f"has repeated indices, which yield one record {copy_count} times"
        fix = f"remove the repeats, or pass appearances={required} to guard"
        raise InputError.for_key("data_loader", f"{reason}; {fix}")


def _list_record_ids(dataset: Any, id_ranges: dict[int, range]) -> NDArray[np.int64]:
    """Return an ID for each item of `dataset`, equal for items of one underlying record."""
    if isinstance(dataset, data.Subset):
        indices = np.fromiter(map(int, dataset.indices), np.int64)
        return _list_record_ids(dataset.dataset, id_ranges)[indices]
    if isinstance(dataset, data.ConcatDataset):
        return np.concatenate([_list_record_ids(child, id_ranges) for child in dataset.datasets])
    start = sum(map(len, id_ranges.values()))
    ids = id_ranges.setdefault(id(dataset), range(start, start + len(dataset)))
    return np.arange(ids.start, ids.stop, dtype=np.int64)


def observe_epochs(loader: Any, tracker: AccumulationTracker) -> None:
    """Notify `tracker` of each pass: one that is cut short or restarted is an epoch too."""
    batch_sampler = loader.batch_sampler
    if not isinstance(batch_sampler.sampler, _ObservedSampler):
        batch_sampler.sampler = _ObservedSampler(batch_sampler.sampler)
    batch_sampler.sampler.trackers.add(tracker)


class _ObservedSampler:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        # Weak, so that a loader that is reused does not keep earlier models in memory.
        self.trackers: WeakSet[AccumulationTracker] = WeakSet()

    @property
    def generator(self) -> Any:
        """Opacus replaces it in `secure_mode`."""
        return self.sampler.generator

    @generator.setter
    def generator(self, generator: Any) -> None:
        self.sampler.generator = generator

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[int]:
        for tracker in self.trackers:
            tracker.begin_epoch()
        yield from self.sampler

"""Counts the loader batches whose gradients an Opacus optimizer sums into one noisy step."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple


class OptimizerStep(NamedTuple):
    """One call of `optimizer.step()`, with the skipped calls that precede it."""

    batch_count: int = 0
    is_skipped: bool = False
    spans_epochs: bool = False
    epoch_index: int = 0
    splitter: FrameType | None = None
    """The `BatchMemoryManager` iterator that produced the last physical batch, if any."""


class AccumulationTracker:
    """Gradients accumulate over repeated `backward()` calls and over `signal_skip_step()`."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        self._signals: deque[tuple[bool, FrameType | None]] = deque()
        self._skipped_step = OptimizerStep()
        self._epoch_index = 0
        self._previous_epoch_gradients: list[Any] = []
        signal_skip_step = optimizer.signal_skip_step

        def record_signal(do_skip: bool = True) -> None:
            # Only the caller distinguishes a split batch from several whole batches.
            caller = sys._getframe(1)
            is_splitter = caller.f_code.co_qualname == "BatchSplittingSampler.__iter__"
            self._signals.append((do_skip, caller if is_splitter else None))
            signal_skip_step(do_skip)

        optimizer.signal_skip_step = record_signal

    def begin_epoch(self) -> None:
        self._epoch_index += 1
        self._previous_epoch_gradients = self._list_pending_gradients()

    @contextmanager
    def track_step(self) -> Iterator[OptimizerStep]:
        """Wrap `pre_step`. If the body raises, the state is unchanged, as the optimizer's is."""
        previous, backward_count = self._skipped_step, self._optimizer.accumulated_iterations
        is_skipped, splitter = self._signals[0] if self._signals else (False, None)
        is_same_batch = splitter and splitter is previous.splitter and backward_count == 1
        batch_count = previous.batch_count + (0 if is_same_batch else backward_count)
        has_old_gradient = any(
            gradient is old_gradient
            for gradient in self._list_pending_gradients()
            for old_gradient in self._previous_epoch_gradients
        )
        spans_epochs = previous.spans_epochs or (has_old_gradient and batch_count > 1)
        step = OptimizerStep(batch_count, is_skipped, spans_epochs, self._epoch_index, splitter)
        yield step
        if self._signals:
            self._signals.popleft()
        self._skipped_step = step if is_skipped else OptimizerStep()
        # A skipped step moves per-sample gradients into `summed_grad`.
        is_carried = is_skipped and has_old_gradient
        self._previous_epoch_gradients = self._list_pending_gradients() if is_carried else []

    def _list_pending_gradients(self) -> list[Any]:
        """Return one parameter's gradient tensors that no noisy step has consumed."""
        parameter = self._optimizer.params[0]
        samples = getattr(parameter, "grad_sample", None)
        tensors = [*(samples if isinstance(samples, list) else [samples]), parameter.summed_grad]
        return [
            tensor for tensor in tensors if tensor is not None and not hasattr(tensor, "_processed")
        ]

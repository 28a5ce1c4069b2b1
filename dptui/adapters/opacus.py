"""Guards an Opacus `PrivacyEngine`, so that every step is charged before it runs."""

import functools
import math
import uuid
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from dptui.accounting.balance import Balance
from dptui.accounting.rules import get_rule
from dptui.adapters.opacus_accumulation import AccumulationTracker, OptimizerStep
from dptui.adapters.opacus_loaders import (
    check_repeated_indices,
    check_whole_dataset,
    get_epoch_sampler,
    observe_epochs,
)
from dptui.adapters.step_counter import StepCounter
from dptui.api import PathLike, load, spend
from dptui.ledger.refusals import build_over_budget_error
from dptui.mechanisms.adjacency import REPLACE, ZERO_OUT
from dptui.mechanisms.batches import POISSON, SHUFFLED
from dptui.mechanisms.dp_sgd import DpSgdMechanism
from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.model.session import Session
from dptui.storage.session_file import SessionFile
from dptui.values.clock import read_clock
from dptui.values.errors import ConflictError, InputError, OverBudgetError
from dptui.values.fields import normalize_name, parse_fields_or_raise
from dptui.values.numbers import format_exact, parse_number

_RESERVED_KEYS = {"id", "count", "over_budget_reason", "dry_run", "retry", *PARAMETER_FIELDS}
_CALLER_KEYS = {"delta", "part", "appearances"}


def guard[Engine: Any](
    engine: Engine, path: PathLike, name: str, *, epochs: int = 1, **keys: object
) -> Engine:
    """Make the optimizers of `engine` raise OverBudgetError before a step exceeds the budget.

    A planned run called `name` is spent in full at the first step.

    Args:
        engine: A `PrivacyEngine` on which `make_private` has not been called.
        path: The session file.
        name: The name of the release.
        epochs: The number of epochs to spend at a time, if the run is not planned.
        **keys: Other keys of each spend, such as `delta`, `part` or `tags`.

    Returns:
        `engine`, with `make_private` wrapped.

    Raises:
        InputError: `engine` already has an optimizer, or an argument or the session is invalid.
    """
    if engine.dataset is not None:
        raise InputError.for_key("engine", "has an optimizer already; guard it before make_private")
    if conflicts := sorted(keys.keys() & _RESERVED_KEYS - _CALLER_KEYS):
        raise InputError.for_key(conflicts[0], "is set by the guard from the Opacus run; remove it")
    if not isinstance(epochs, int) or epochs < 1:
        raise InputError.for_key("epochs", f"must be a positive integer, not {epochs}")
    load(path)
    make_private = engine.make_private

    @functools.wraps(make_private)
    def make_private_guarded(**arguments: Any) -> Any:
        is_poisson, loader = arguments.get("poisson_sampling", True), arguments["data_loader"]
        rate = Fraction(1, len(loader))  # the rate that Opacus uses, even with `drop_last`
        batches = _BatchSampling(POISSON if is_poisson else SHUFFLED, rate, len(loader.dataset))
        run = _GuardedRun(Path(path).resolve(), name, keys, batches, epochs)
        # Before `make_private` adds hooks to the model, so that a corrected call can reuse it.
        run.check_loader(loader)
        _, optimizer, *_, loader = private_objects = make_private(**arguments)
        if not is_poisson and hasattr(optimizer, "rank"):
            reason = "distributed workers may each use a record in an epoch"
            raise InputError.for_key("data_loader", f"{reason}; use poisson_sampling=True")
        if not getattr(optimizer, "rank", 0):  # other ranks cannot step without rank 0
            tracker = AccumulationTracker(optimizer)
            if not is_poisson:
                observe_epochs(loader, tracker)
            optimizer.pre_step = run.wrap_pre_step(optimizer, tracker, engine.accountant)
        return private_objects

    engine.make_private = make_private_guarded
    return engine


class _BatchSampling(NamedTuple):
    """How batches are sampled. The charged unit is a Poisson step or a shuffled epoch."""

    kind: str
    rate: Fraction
    record_count: int

    @property
    def steps_per_unit(self) -> int:
        return 1 if self.kind == POISSON else self.rate.denominator

    def build_parameters(self, noise: Fraction, unit_count: int) -> dict[str, object]:
        return {
            "mechanism": DpSgdMechanism.name,
            "batches": self.kind,
            "sampling_rate": self.rate,
            "noise_multiplier": noise,
            "steps" if self.kind == POISSON else "epochs": unit_count,
        }

    def count_covered_units(self, row: Release, noise: Fraction) -> int:
        """Return the units that `row` covers: 0 if it assumes more `noise` or a lower rate."""
        run = row.terms.mechanism
        if (
            not isinstance(run, DpSgdMechanism)
            or run.batches != self.kind
            or run.noise_level > noise
        ):
            return 0
        if run.values().keys() & {"bands", "schedule", "max_batch_size"}:
            return 0
        if self.kind == POISSON:
            return run.total_steps if run.rate >= self.rate else 0
        return run.started_epoch_count


class _GuardedRun:
    def __init__(
        self, path: Path, name: str, keys: dict[str, object], batches: _BatchSampling, epochs: int
    ) -> None:
        self._path, self._name, self._keys, self._batches = path, name, keys, batches
        self._max_units = epochs * batches.rate.denominator // batches.steps_per_unit
        self._file = SessionFile(path)
        self._session = self._file.read()
        self._row: Release | None = None
        self._step_counter: StepCounter | None = None
        self._used_spend_uids: set[str] = set()
        self._is_verified = False  # `_check_not_voided` has passed on `_session`
        self._noise, self._remaining_batches, self._epoch_index = 0.0, 0, 0
        self._draw_count = 1  # Poisson batches in each step of `_row`
        self._units_at_noise, self._units_at_last_noise = 0, self._max_units

    def check_loader(self, loader: Any) -> None:
        sampler = None
        if self._batches.kind == SHUFFLED:
            sampler = get_epoch_sampler(loader, self._allows_fixed_order())
        else:
            check_whole_dataset(loader)
        check_repeated_indices(
            loader.dataset, sampler, self._session.dataset, self._get_appearances()
        )

    def _allows_fixed_order(self) -> bool:
        """Return whether neighbouring datasets have every other record at the same index."""
        adjacency = self._session.dataset.adjacency
        rows = self._find_rows(self._session, PLANNED) + self._find_rows(self._session, SPENT)
        is_partitioned = "part" in self._keys or any(
            row.terms.get_effective_adjacency(adjacency) != adjacency for row in rows
        )
        return adjacency == ZERO_OUT or (adjacency == REPLACE and not is_partitioned)

    def _get_appearances(self) -> int:
        values = parse_fields_or_raise(
            {"appearances": self._keys.get("appearances")}, PARAMETER_FIELDS
        )
        return int(values.get("appearances", self._session.dataset.appearances))

    def wrap_pre_step(
        self, optimizer: Any, tracker: AccumulationTracker, accountant: Any
    ) -> Callable[..., bool]:
        pre_step = optimizer.pre_step

        def guarded_pre_step(*arguments: Any, **keywords: Any) -> bool:
            self._check_not_voided(accountant)
            with tracker.track_step() as step:
                if not step.is_skipped:  # a skipped step only clips, and outputs nothing
                    self._charge_step(float(optimizer.noise_multiplier), step)
                return bool(pre_step(*arguments, **keywords))

        return guarded_pre_step

    def _check_not_voided(self, accountant: Any) -> None:
        """Raise ConflictError if the model depends on steps whose spend is no longer charged."""
        if self._is_verified and not self._file.has_changed():
            return
        self._is_verified = False
        self._session = self._file.read()
        spend_uids = {row.uid for row in self._session.get_releases_by_status(SPENT)}
        if not self._used_spend_uids <= spend_uids or self._has_voided_history(accountant):
            raise ConflictError(
                f'a spend of "{self._name}" was voided or removed, so steps of this model are not '
                "paid for; discard the model and its checkpoints, and start a new run"
            )
        self._is_verified = True

    def _has_voided_history(self, accountant: Any) -> bool:
        """Return whether a loaded checkpoint has more steps than remain charged after a void."""
        runs = (row.terms.mechanism for row in self._find_rows(self._session, SPENT))
        charged_steps = sum(run.total_steps for run in runs if isinstance(run, DpSgdMechanism))
        taken_steps = sum(steps for *_, steps in accountant.history)
        return taken_steps > charged_steps and bool(self._find_rows(self._session, VOID))

    def _charge_step(self, noise: float, step: OptimizerStep) -> None:
        if self._batches.kind == POISSON:
            self._claim_unit(noise, step.batch_count)
            return
        if step.spans_epochs or step.batch_count > self._batches.steps_per_unit:
            raise InputError.for_key(
                "optimizer",
                "has accumulated gradients from more than one epoch, so a record may be in this "
                "step twice; call step() or zero_grad() at the end of each epoch",
            )
        is_same_epoch = step.epoch_index == self._epoch_index
        if not is_same_epoch or self._remaining_batches < step.batch_count or noise < self._noise:
            self._claim_unit(noise, 1)
            self._epoch_index, self._remaining_batches = (
                step.epoch_index,
                self._batches.steps_per_unit,
            )
        self._remaining_batches -= step.batch_count

    def _claim_unit(self, noise: float, draw_count: int) -> None:
        if noise != self._noise and self._units_at_noise:
            self._units_at_last_noise, self._units_at_noise = self._units_at_noise, 0
        exact_noise = parse_number(noise)
        if draw_count > self._draw_count or not self._claim_from_spend(
            self._row, self._step_counter, exact_noise
        ):
            self._row, self._draw_count = None, draw_count
            session = load(self._path)
            if not (
                self._claim_from_any_spend(session, exact_noise)
                or self._claim_from_any_spend(
                    self._spend_next_units(session, exact_noise), exact_noise
                )
            ):
                raise ConflictError(f'another run has taken the steps just spent on "{self._name}"')
        self._noise = noise
        self._units_at_noise += 1

    def _claim_from_any_spend(self, session: Session, noise: Fraction) -> bool:
        """Claim a unit from any spend of this run, and return whether one was available."""
        rows = self._find_rows(session, SPENT)
        return any(
            self._claim_from_spend(row, self._get_step_counter(row.id, session), noise)
            for row in rows
        )

    def _claim_from_spend(
        self, row: Release | None, step_counter: StepCounter | None, noise: Fraction
    ) -> bool:
        unit_count = self._batches.count_covered_units(row, noise) if row else 0
        if not (row and step_counter and unit_count and step_counter.claim_unit(unit_count)):
            return False
        self._used_spend_uids.add(row.uid)
        self._row, self._step_counter = row, step_counter
        return True

    def _find_rows(self, session: Session, status: str) -> list[Release]:
        rows = session.get_releases_by_status(status)
        return [row for row in rows if normalize_name(row.name) == normalize_name(self._name)]

    def _get_step_counter(self, spend_id: str | None, session: Session) -> StepCounter:
        """Return a counter specific to this run, because other data may be in another period."""
        today = read_clock().get_possible_dates(session.budget.timezone)
        day = self._keys.get("date", today) if session.budget.per else None
        keys = sorted(
            (key, str(value)) for key, value in self._keys.items() if key not in ("note", "by")
        )
        identity = (spend_id, keys, self._batches.record_count, str(day), self._draw_count)
        return StepCounter(self._path, str(identity))

    def _spend_next_units(self, session: Session, noise: Fraction) -> Session:
        for row in self._find_rows(session, PLANNED):
            if self._draw_count == 1 and self._batches.count_covered_units(row, noise):
                return self._record_spend(
                    session, dict(row.terms.values()), row.count == 1 and row.id
                )
        if get_rule(session.budget).requires_fixed_plan and "delta" not in self._keys:
            step = f"multiplier {format_exact(noise)} and rate {self._batches.rate}"
            if self._draw_count > 1:
                step += f" that accumulate {self._draw_count} batches"
            message = f'the fixed plan has no steps of "{self._name}" left at {step}'
            raise build_over_budget_error(message, session.budget, Balance(session).projected)
        # Under a schedule, each noise level is expected to last as long as the one before.
        max_units = math.ceil(self._max_units / self._draw_count)
        unit_count = min(max_units, max(self._units_at_noise, self._units_at_last_noise))
        while True:
            try:
                return self._record_spend(
                    session, self._batches.build_parameters(noise, unit_count)
                )
            except OverBudgetError:
                if not (unit_count := unit_count // 2):
                    raise

    def _record_spend(
        self, session: Session, parameters: dict[str, Any], planned_id: object = None
    ) -> Session:
        spend_id = str(planned_id or uuid.uuid4())
        keys: dict[str, Any] = parameters | self._keys | {"id": spend_id}
        if self._draw_count > 1:
            # A record is in Binomial(k, rate) of k Poisson batches, as a group of k records is in
            # one. Opacus's k × rate omits that it can be drawn twice, so it is no upper bound.
            keys["appearances"] = self._draw_count * self._get_appearances()
        with self._get_step_counter(spend_id, session).initialize_for_spend():
            return spend(self._path, self._name, **keys)

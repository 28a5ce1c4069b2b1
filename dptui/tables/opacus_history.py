"""Imports an Opacus accountant's history: (noise multiplier, sample rate, steps) per phase."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from dptui.accounting.rules import get_rule
from dptui.mechanisms.batches import BATCH_SAMPLINGS, TrainingPhase, TrainingSchedule
from dptui.mechanisms.dp_sgd import DpSgdMechanism
from dptui.model.import_batch import ImportBatch, ImportNote
from dptui.model.release import PLANNED, RELEASE_FIELDS, SPENT, Release, read_release
from dptui.model.session import Session
from dptui.tables.source import (
    IMPORT_FIELDS,
    OPACUS_IMPORT_FIELDS,
    ImportOptions,
    read_import_rows,
    reject_options,
)
from dptui.values.errors import AlreadyRecordedError, InputError, Problem, locate_errors
from dptui.values.fields import Field, normalize_name, parse_fields_or_raise
from dptui.values.formatting import pluralize

_ENTRY_KEYS = ("noise_multiplier", "sampling_rate", "steps")
_INHERITED_KEYS = ("delta", "part", "appearances", "tags", "reads", "note")
_MISSING_FROM_HISTORY = "missing, as an Opacus history does not record it"
_RESUMED_NOTE = re.compile(r" ?Resumed from step (\d+)\.\Z")
"""The suffix of a resumed run's note, by which the next import identifies the rows of that run."""


class OpacusHistorySource:
    """Imports `accountant.history` or `accountant.state_dict()` as one release."""

    def __init__(self, document: Any, name: str, session: Session, options: ImportOptions) -> None:
        self._session, self._options = session, options
        entries = document["history"] if isinstance(document, dict) else document
        if not isinstance(entries, list) or not entries:
            raise InputError.for_key("history", "contains no training steps")
        self._phases = _merge_phases(read_import_rows(entries, _parse_phase))
        self._name = options.get("name", name)
        self._is_spent = options.get("status", SPENT) == SPENT
        runs = [
            row
            for row in (session.releases if self._is_spent else ())
            if isinstance(row.terms.mechanism, DpSgdMechanism)
            and normalize_name(row.name) == normalize_name(self._name)
        ]
        runs = [row for row in runs if options.get("part") in (None, row.terms.part)]
        self._planned_row = next((row for row in runs if row.status == PLANNED), None)
        self._spent_rows = [
            row
            for row in runs
            if row.status == SPENT and options.get("batches") in (None, _get_mechanism(row).batches)
        ]
        self._continued_runs = [
            rows
            for rows in _list_possible_runs(self._spent_rows)
            if _remove_prefix(_get_phases(rows), self._phases) is not None
        ]
        """Each sequence of spent rows whose phases are a prefix of the history."""

    @staticmethod
    def is_history(document: object) -> bool:
        """Return whether the JSON `document` is an Opacus history, not a list of releases."""
        if isinstance(document, list):
            return not document or not isinstance(document[0], dict)
        return isinstance(document, dict) and "history" in document

    @property
    def _is_by_epoch(self) -> bool:
        return "batches" in self._options and BATCH_SAMPLINGS[self._options["batches"]].is_per_epoch

    def get_option_fields(self) -> list[Field]:
        is_irrelevant = {
            "epochs": not self._is_by_epoch,
            "resumed": not self._spent_rows,
            "resumed_from": len(self._continued_runs) < 2,
        }
        fields = (
            field for key, field in OPACUS_IMPORT_FIELDS.items() if not is_irrelevant.get(key)
        )
        return [*fields, IMPORT_FIELDS["status"]]

    def read(self) -> ImportBatch:
        options = self._options
        reject_options(options, ("columns", "cumulative"), "is only for a table")
        resumed_rows = self._find_resumed_rows()
        is_resumed, spent_step_count = bool(resumed_rows), _count_steps(resumed_rows)
        template_row = self._spent_rows[-1] if is_resumed else self._planned_row
        template_values = template_row.values() if template_row else {}
        keys = {key: template_values[key] for key in _INHERITED_KEYS if key in template_values}
        if template_row and not is_resumed:
            keys["id"] = template_row.id
        keys |= {
            key: options[key]
            for key in options.keys() & OPACUS_IMPORT_FIELDS & RELEASE_FIELDS.keys()
        }
        if problems := list(self._check_required_keys(keys)):
            raise InputError(*problems)
        phases = self._phases
        if is_resumed:
            phases = _remove_prefix(_get_phases(resumed_rows), phases) or phases
            note = _RESUMED_NOTE.sub("", keys.get("note", ""))
            keys["note"] = f"{note} Resumed from step {spent_step_count}."
        if is_resumed and self._is_by_epoch:
            spent_epoch_count = sum(_get_mechanism(row).started_epoch_count for row in resumed_rows)
            if options["epochs"] < spent_epoch_count:
                cause = f"must be at least the {spent_epoch_count:,} already spent"
                raise InputError.for_key("epochs", f"{cause}; it counts from the start of the run")
            keys["epochs"] = max(options["epochs"] - spent_epoch_count, 1)
        if len(phases) == 1:
            keys |= zip(_ENTRY_KEYS, phases[0], strict=True)
        else:
            keys["schedule"] = TrainingSchedule(phases)
        status = SPENT if self._is_spent else PLANNED
        row = read_release(
            {**keys, "name": self._name, "status": status, "mechanism": DpSgdMechanism.name}
        )
        imported = ImportBatch((row,), allows_duplicates=True)
        if is_resumed:
            step_text = pluralize(spent_step_count, "step")
            message = f"continues the run of that name, whose {step_text} are already spent"
        elif self._planned_row:
            imported = imported._replace(planned={row.serial: self._planned_row})
            message = "replaces its planned row"
        else:
            return imported
        return imported._replace(
            import_notes=(ImportNote(Problem("", message, f'"{row.name}"'), row),)
        )

    def _find_resumed_rows(self) -> Sequence[Release]:
        """Return the spent rows that this history continues; none if it is a new run.

        A new run can begin with the same steps as an earlier one, so resumption is never inferred.
        """
        options, name = self._options, f'"{self._name}"'
        is_resumed = options.get("resumed", "resumed_from" in options or None)
        if is_resumed is False:
            reject_options(options, ("resumed_from",), "is only for a resumed run")
            return []
        runs = {_count_steps(rows): rows for rows in self._continued_runs}
        possible_runs = _list_possible_runs(self._spent_rows)
        if "resumed_from" in options:
            possible_runs = [runs[steps] for steps in runs if steps == options["resumed_from"]]
        is_recorded = [
            _remove_prefix(self._phases, _get_phases(rows)) is not None for rows in possible_runs
        ]
        if any(is_recorded) and (all(is_recorded) or not (is_resumed and runs)):
            fix = "if it is a new run, give another name or mark it as not resumed"
            raise AlreadyRecordedError(f"{name} is already in the ledger; {fix} (--resumed no)")
        if not runs:
            if is_resumed:
                message = f"the ledger has no {name} that this history continues"
                raise InputError.for_key("resumed", message)
            return []
        if not is_resumed:
            fix = "Give --resumed yes if it continues that run, or no if it is a new run"
            raise InputError.for_key("resumed", f"missing; this history begins like {name}. {fix}")
        step_count = options.get("resumed_from", min(runs) if len(runs) == 1 else None)
        if step_count not in runs:
            choices = " or ".join(map(str, sorted(runs)))
            message = f"give the number of steps of this run that {name} has spent: {choices}"
            raise InputError.for_key("resumed_from", message)
        return runs[step_count]

    def _check_required_keys(self, keys: ImportOptions) -> Iterator[Problem]:
        if "delta" not in keys and get_rule(self._session.budget).sums_epsilons:
            yield Problem("delta", f"{_MISSING_FROM_HISTORY}; give the δ to charge the run at")
        if "batches" not in keys:
            yield Problem(
                "batches",
                f"{_MISSING_FROM_HISTORY}; give poisson or shuffled, whose privacy costs differ",
            )
        elif self._is_by_epoch and "epochs" not in keys:
            fix = "give the number of epochs started, including partial and restarted ones"
            yield Problem("epochs", f"{_MISSING_FROM_HISTORY}; {fix}")
        elif "epochs" in keys and not self._is_by_epoch:
            yield Problem("epochs", "does not apply to batches sampled per step; remove it")


def _get_mechanism(row: Release) -> DpSgdMechanism:
    assert isinstance(row.terms.mechanism, DpSgdMechanism)
    return row.terms.mechanism


def _get_phases(rows: Iterable[Release]) -> list[TrainingPhase]:
    return _merge_phases(phase for row in rows for phase in _get_mechanism(row).phases)


def _count_steps(rows: Iterable[Release]) -> int:
    return sum(phase.steps for row in rows for phase in _get_mechanism(row).phases)


def _list_possible_runs(rows: Sequence[Release]) -> list[Sequence[Release]]:
    """Return each suffix of `rows` that may be the latest run. A resumed row's note selects one."""
    suffixes = [rows[index:] for index in range(len(rows))]
    if rows and (match := _RESUMED_NOTE.search(rows[-1].note or "")):
        return [
            suffix for suffix in suffixes if _count_steps(suffix[:-1]) == int(match[1])
        ] or suffixes
    return suffixes


def _parse_phase(entry_number: int, entry: object) -> TrainingPhase:
    with locate_errors(f"entry {entry_number}"):
        if not isinstance(entry, list) or len(entry) != len(_ENTRY_KEYS):
            raise InputError.for_key("", "must be [noise multiplier, sample rate, steps]")
        values = parse_fields_or_raise(dict(zip(_ENTRY_KEYS, entry, strict=True)), RELEASE_FIELDS)
        if missing := [key for key in _ENTRY_KEYS if key not in values]:
            raise InputError.for_key(missing[0], "missing")
    return TrainingPhase(*values.values())


def _recover_exact_rate(rate: Fraction) -> Fraction:
    """Return 1/n if `rate` is that value as a float, else `rate`.

    Opacus stores 1/len(loader) as a float, whose rounding error could add a whole epoch.
    """
    exact = Fraction(1, round(1 / rate))
    is_within_rounding = abs(float(exact) - float(rate)) <= 4 * math.ulp(rate)
    return exact if is_within_rounding else rate


def _merge_phases(phases: Iterable[TrainingPhase]) -> list[TrainingPhase]:
    """Recover exact rates, and merge adjacent phases that differ only in their step count."""
    merged: list[TrainingPhase] = []
    for multiplier, rate, steps in phases:
        phase = TrainingPhase(multiplier, _recover_exact_rate(rate), steps)
        if merged and merged[-1][:2] == phase[:2]:
            phase = phase._replace(steps=merged.pop().steps + steps)
        merged.append(phase)
    return merged


def _remove_prefix(
    prefix: Sequence[TrainingPhase], phases: Sequence[TrainingPhase]
) -> list[TrainingPhase] | None:
    """Return the steps of `phases` after `prefix`, or None if `phases` does not start with it."""
    *completed, last = prefix
    if len(phases) < len(prefix) or list(phases[: len(completed)]) != completed:
        return None
    current, *later = phases[len(completed) :]
    if current[:2] != last[:2] or current.steps < last.steps:
        return None
    remainder = current._replace(steps=current.steps - last.steps)
    return [remainder, *later] if remainder.steps else later

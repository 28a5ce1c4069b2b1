"""Logs whose cost column holds running totals: detect them, and charge each run's last row."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import islice, pairwise

from dptui.mechanisms.declared import DeclaredMechanism
from dptui.model.import_batch import ImportBatch, ImportNote
from dptui.model.release import PLANNED, SPENT, Release
from dptui.storage.codec import MAX_PROBLEMS
from dptui.tables.column_mapping import GUARANTEE_KEYS
from dptui.tables.headings import normalize_heading
from dptui.values.errors import InputError, Problem
from dptui.values.fields import normalize_name
from dptui.values.formatting import pluralize
from dptui.values.numbers import format_exact

type GetLocation = Callable[[Release, str], str]
"""Return the location in the file of one key of a release, like "row 3, column B"."""

_CUMULATIVE_HEADING = re.compile(r"cum|kumul|running|total|so_?far|to_?date|overall|ytd")
_STEP_LABELS = "round|epoch|step|iter|iteration|checkpoint"
_STEP_HEADING = re.compile(rf"(?:\w+_)?(?:{_STEP_LABELS})(?:_(?:no|num|number|id|index))?")
_STEP_NAME = re.compile(rf"(?<![a-z])(?:{_STEP_LABELS})[ _#-]*\d+\Z|\A\d+\Z")
_LAST_NUMBER = re.compile(r"(?<!\d)\d+\Z")
_MIN_INCREASES = 3
"""One in six tables of three unrelated costs is in increasing order, so three rows are too few."""
_MIN_INCREASES_IF_NUMBERED = 2
_MIN_INCREASES_PER_DECREASE = 5
"""A log of several runs decreases once at the start of each."""
_ACCUMULATING_KEYS = (*GUARANTEE_KEYS, "delta")


class RunningTotals:
    def __init__(
        self,
        imported: ImportBatch,
        get_location: GetLocation,
        cost_headings: Iterable[str] = (),
        other_headings: Iterable[str] = (),
    ) -> None:
        """`other_headings` are those of the columns that are ignored or renamed."""
        self._imported, self._get_location = imported, get_location
        self._cumulative_heading = next(
            (
                heading
                for heading in cost_headings
                if _CUMULATIVE_HEADING.search(normalize_heading(heading))
            ),
            None,
        )
        self._step_heading = next(
            (
                heading
                for heading in other_headings
                if _STEP_HEADING.fullmatch(normalize_heading(heading))
            ),
            None,
        )
        self._rows = [
            row
            for row in imported.releases
            if row.status in (SPENT, PLANNED) and row.serial not in imported.exported_serials
        ]

    def find_evidence(self) -> str | None:
        """Return a clause that says why the costs may be running totals, or None."""
        rows = [row for row in self._rows if _get_cost(row) is not None]
        if len(rows) < 2:
            return None
        if self._cumulative_heading:
            return f'the heading "{self._cumulative_heading}" suggests running totals'
        if self._step_heading and any(_get_cost(row) != _get_cost(rows[0]) for row in rows):
            return f'the cost changes with "{self._step_heading}", as running totals do'
        spends = [row for row in rows if row.status == SPENT and row.count == 1]
        runs = _split_into_runs(spends)
        increasing_row_count = sum(len(run) for run in runs if _is_increasing(run))
        if 2 * increasing_row_count > len(spends) or (len(runs) > 1 and _is_increasing(spends)):
            return "the cost increases from row to row, as running totals do"
        return None

    def select_charged_rows(self, is_cumulative: bool | None, has_scopes: bool) -> ImportBatch:
        """Return the last row of each run if `is_cumulative` is true, else every row.

        Args:
            is_cumulative: The `cumulative` option, or None if it was not given.
            has_scopes: Whether the session has periods or limits.

        Raises:
            InputError: `is_cumulative` is None and the costs may be running totals, or it is true
                and the last row of a run may not bound the cost of the others.
        """
        imported = self._imported
        if is_cumulative is None and (evidence := self.find_evidence()):
            fix = "Give --cumulative yes to charge the last row, or no to charge every row"
            raise InputError.for_key("cumulative", f"missing; {evidence}. {fix}")
        if not is_cumulative:
            return imported
        runs = _split_into_runs(self._rows)
        problems = (problem for run in runs for problem in self._check_run(run, has_scopes))
        if first_problems := list(islice(problems, MAX_PROBLEMS)):
            raise InputError(*first_problems)
        has_named_runs = len(runs) > len({(row.status, row.terms.path) for row in self._rows})
        costs = [_get_cost(row) or 0 for row in self._rows]
        if has_named_runs and all(a < b for a, b in pairwise(costs)):
            cause = "the rows may be one running total, or one for each name"
            raise InputError.for_key("cumulative", f"{cause}; keep only the last row of each total")
        dropped_serials = {row.serial for run in runs for row in run[:-1]}
        notices = [self._describe_run(run) for run in runs if len(run) > 1]
        notices += (
            notice
            for notice in imported.import_notes
            if not notice.release or notice.release.serial not in dropped_serials
        )
        return imported._replace(
            releases=tuple(row for row in imported.releases if row.serial not in dropped_serials),
            import_notes=tuple(notices),
        )

    def _describe_run(self, run: Sequence[Release]) -> ImportNote:
        message = f"is charged as the running total of {pluralize(len(run), 'row')}"
        return ImportNote(Problem("", message, self._get_location(run[-1], "")), run[-1])

    def _check_run(self, run: Sequence[Release], has_scopes: bool) -> Iterator[Problem]:
        """Yield each reason why the last row of `run` may not bound the cost of the others."""
        fix = "import each run separately, oldest row first, or give --cumulative no"
        for row in run:
            if not isinstance(row.mechanism, DeclaredMechanism):
                message = "a running total must be a declared epsilon, rho or mu; "
                message += "ignore the columns that describe the mechanism or the sample"
                yield Problem("cumulative", message, self._get_location(row, ""))
                return
            if row.count > 1:
                message = f"is {row.count}, but a running total is charged once; remove it"
                yield Problem("count", message, self._get_location(row, "count"))
        for previous, row in pairwise(run):
            before, after = (_get_cost_inputs(release, has_scopes) for release in (previous, row))
            for key in before | after:
                old, new = before.get(key, 0), after.get(key, 0)
                if key in _ACCUMULATING_KEYS and isinstance(old, Fraction | int):
                    if isinstance(new, Fraction | int) and new < old:
                        message = (
                            f"decreases from {format_exact(old)} to {format_exact(new)}; {fix}"
                        )
                        yield Problem(key, message, self._get_location(row, key))
                elif old != new:
                    message = f"changes within one running total; {fix}"
                    yield Problem(key, message, self._get_location(row, key))
        step_names: set[str] = set()
        for row in run:
            if (name := normalize_name(row.name)) in step_names:
                message = f'"{row.name}" occurs twice, as in a log of several runs; {fix}'
                yield Problem("name", message, self._get_location(row, "name"))
            elif _STEP_NAME.search(name):
                step_names.add(name)


def _get_cost(row: Release) -> Fraction | None:
    values = row.terms.values()
    cost: Fraction | None = values.get("epsilon", values.get("rho", values.get("mu")))
    return cost


def _get_cost_inputs(row: Release, has_scopes: bool) -> dict[str, object]:
    inputs = {
        key: value for key, value in row.terms.values().items() if key not in ("noise", "part")
    }
    return inputs | ({"reads": row.reads, "tags": row.tags, "by": row.by} if has_scopes else {})


def _strip_number(name: str) -> str:
    return _LAST_NUMBER.sub("", normalize_name(name))


def _get_run_labels(rows: Sequence[Release]) -> list[str]:
    """Return "a" for "A epoch 3". Other names identify a run only if most of them repeat."""
    names = [normalize_name(row.name) for row in rows]
    if all(map(_STEP_NAME.search, names)):
        return [_STEP_NAME.sub("", name) for name in names]
    for labels in (names, list(map(_strip_number, names))):
        unique_count = sum(count == 1 for count in Counter(labels).values())
        if 2 * unique_count < len(rows):
            return labels
    return [""] * len(rows)


def _split_into_runs(rows: Sequence[Release]) -> list[list[Release]]:
    runs = defaultdict(list)
    for row, label in zip(rows, _get_run_labels(rows), strict=True):
        runs[row.status, row.terms.path, label].append(row)
    return list(runs.values())


def _is_increasing(run: Sequence[Release]) -> bool:
    costs = [float(_get_cost(row) or 0) for row in run]
    increase_count = sum(a < b for a, b in pairwise(costs))
    decrease_count = sum(a > b for a, b in pairwise(costs))
    if increase_count < _MIN_INCREASES_PER_DECREASE * decrease_count:
        return increase_count > decrease_count and all(
            _STEP_NAME.search(normalize_name(row.name)) for row in run
        )
    is_numbered = len({_strip_number(row.name) for row in run}) == 1
    return increase_count >= (_MIN_INCREASES_IF_NUMBERED if is_numbered else _MIN_INCREASES)

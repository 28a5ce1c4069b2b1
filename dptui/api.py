"""The documented Python calls. Each reads a path, calls a service, commits, and returns the result.

Imports are lazy, so that a call loads only the service that it uses.
"""

import datetime as dt
import os
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dptui.model.session import Session
from dptui.storage.session_file import SessionFile, SessionOperation
from dptui.values.clock import read_clock
from dptui.values.errors import InputError, Problem, locate_errors
from dptui.values.fields import format_value, parse_fields_or_raise
lazy from dptui.accounting.balance import Balance
lazy from dptui.accounting.settings import parse_settings
lazy from dptui.ledger.descriptions import describe_discrepancy
lazy from dptui.model.dataset import COST_AFFECTING_DATASET_KEYS, read_dataset
lazy from dptui.model.records import ApprovalEntry, Discrepancy, SpendEntry
lazy from dptui.planning.comparison import PlanComparison
lazy from dptui.planning.study.figures import StudyFigures
lazy from dptui.planning.study.request import infer_planner_inputs
lazy from dptui.presentation.figures import get_status_figures
lazy from dptui.presentation.report import format_report
lazy from dptui.presentation.review import ReviewFinding, build_review_findings
lazy from dptui.presentation.worksheets.calibrator_figures import (
    CalibratorFigures,
    get_calibrator_figures,
)
lazy from dptui.services.allocation import AllocateResult, allocate_budget
lazy from dptui.services.calibration import calibrate_from_keys
lazy from dptui.services.changes import (
    ChangeResult,
    ImportReceipt,
    assess_change,
    create_audit_info,
)
lazy from dptui.services.plan import (
    PLANNED_FIELDS,
    RowSelector,
    add_release,
    edit_release,
    read_add_request,
    read_edit_request,
    remove_release,
)
lazy from dptui.services.review import approve_session, compare_sessions, review_session
lazy from dptui.services.settings import configure_session, read_configure_request
lazy from dptui.services.spending import (
    SPEND_FIELDS,
    SpendReceipt,
    read_spend_command,
    read_void_request,
    record_spend,
    void_spend,
)
lazy from dptui.services.status import (
    NumberedRelease,
    compute_tight_epsilon,
    get_status,
    list_rows,
    read_list_request,
)
lazy from dptui.services.study import plan_study
lazy from dptui.services.worksheets import create_unbudgeted_session
lazy from dptui.storage import discovery, files
lazy from dptui.storage.document import SessionDocument
lazy from dptui.storage.files import write_output
lazy from dptui.storage.journal import find_orphaned_journals, get_journal_path
lazy from dptui.storage.revisions import read_older_version
lazy from dptui.storage.rewrite import serialize_session
lazy from dptui.tables.exporting import EXPORT_FORMATS, export_session
lazy from dptui.tables.importing import ImportFile
lazy from dptui.tables.output_format import select_output_format

type PathLike = str | os.PathLike[str]
type SessionOrPath = Session | PathLike

type NumberInput = float | Fraction | str
type NumberListInput = NumberInput | Sequence[NumberInput]


def load(path: PathLike) -> Session:
    """Read a session file.

    Args:
        path: The session file.

    Returns:
        The immutable session.

    Raises:
        InputError: The file is unreadable or invalid. `problems` lists every error.
    """
    return SessionFile(Path(path)).read()


def _resolve_session(source: SessionOrPath) -> Session:
    return source if isinstance(source, Session) else load(source)


def _commit_change(file: SessionFile, operation: SessionOperation, dry_run: bool) -> ChangeResult:
    """Commit or preview `operation`. Compute the balance first, so that no error follows a save."""
    results = []

    def apply_and_assess(before: Session) -> Session:
        try:
            after = operation(before)
            results.append(assess_change(before, after, saved=not dry_run))
        except InputError:
            with locate_errors(file.path):
                Balance(before)  # if `before` is invalid too, report that with the file path
            raise
        return after

    file.preview(apply_and_assess) if dry_run else file.commit(apply_and_assess)
    return results[-1]


def new(path: PathLike, *, example: str | None = None, **settings: object) -> Session:
    """Create a session file.

    Args:
        path: The file to create.
        example: The name of an example session to copy. It excludes `settings`.
        **settings: The TOML keys of the budget and the dataset.

    Returns:
        The new session.

    Raises:
        InputError: `example` or a setting is invalid, or the file or its journal exists.
        SaveError: The file cannot be written.
    """
    if example is None:
        files.create_file(Path(path), serialize_session(parse_settings(settings)))
    elif example not in discovery.EXAMPLE_NAMES:
        raise InputError.for_key(
            "example", f'"{example}" is not one of {", ".join(discovery.EXAMPLE_NAMES)}'
        )
    elif settings:
        raise InputError.for_key("example", "is copied unchanged; omit the other flags")
    else:
        files.create_file(Path(path), files.read_text(discovery.get_example_paths()[example]))
    return load(path)


def configure(
    path: PathLike,
    *,
    reason: str = "",
    limit: str | None = None,
    remove: bool = False,
    unset: Iterable[str] | str = (),
    by: str | None = None,
    dry_run: bool = False,
    **keys: object,
) -> ChangeResult:
    """Change the budget, the dataset or a limit.

    With no change given, accept the manual edits that await a `reason`.

    Args:
        path: The session file.
        reason: The reason to record. Required after the first spend.
        limit: The name of the limit to add, change or remove.
        remove: Remove `limit`.
        unset: The keys to remove, as an iterable or separated by commas.
        by: The author to record. By default, the current user.
        dry_run: Return the result without saving it.
        **keys: New values for the keys of the budget and the dataset, or of `limit`.

    Returns:
        The resulting `session` and `balance`, whether it was `saved`, and any `notices`.

    Raises:
        InputError: An argument or the session is invalid, a key is locked, or `reason` is missing.
        SaveError: The file cannot be written.
    """
    request = read_configure_request(
        keys, unset=unset, limit=limit, remove=remove, reason=reason, by=by
    )
    file = SessionFile(Path(path))

    def operation(session: Session) -> Session:
        return configure_session(
            session, request, create_audit_info(request.by), file.accept_pending
        )

    return _commit_change(file, operation, dry_run)


def status(
    session: SessionOrPath,
    compare: bool = False,
    *,
    period: object = None,
    group_by: str | None = None,
) -> dict[str, Any]:
    """Compute the balance and the comparison of accounting methods.

    Args:
        session: A session, or the path of a session file.
        compare: Compute each method's `extra_releases` even for a large ledger.
        period: The period to report, such as 2027 or "2027-03".
        group_by: The tag family to subtotal by.

    Returns:
        The fields of `dptui status --json`.

    Raises:
        InputError: An argument or the session is invalid.
    """
    request = {"period": period, "group_by": group_by}
    return get_status_figures(get_status(_resolve_session(session), request), compare)


def tight_epsilon(session: SessionOrPath) -> float:
    """Compute the PLD ε of the spent and planned releases at the budget's δ.

    Args:
        session: A session, or the path of a session file.

    Returns:
        An upper bound on ε in the period with the highest loss.

    Raises:
        InputError: The session is invalid.
    """
    return compute_tight_epsilon(_resolve_session(session))


def list_releases(
    session: SessionOrPath,
    *,
    due: dt.date | str | None = None,
    status: str | None = None,
    tag: str | None = None,
) -> list[NumberedRelease]:
    """List the releases that match every given filter.

    Args:
        session: A session, or the path of a session file.
        due: A date or "today". List only the planned queries due by then, earliest first. A
            repeating row is listed once for each date.
        status: "planned", "spent" or "void".
        tag: A tag, which also matches the tags under it.

    Returns:
        Pairs of the one-based `row` number and the `release`.

    Raises:
        InputError: An argument or the session is invalid.
    """
    request = read_list_request({"due": due, "status": status, "tag": tag})
    return list_rows(_resolve_session(session), request, read_clock())


def add(
    path: PathLike, name: str, *, new_part: bool = False, dry_run: bool = False, **keys: object
) -> ChangeResult:
    """Add a release to the plan, which may exceed the budget.

    Args:
        path: The session file.
        name: The name of the release.
        new_part: Allow a `part` that the session does not have yet.
        dry_run: Return the result without saving it.
        **keys: The release's TOML keys.

    Returns:
        The resulting `session` and `balance`, whether it was `saved`, and any `notices`.

    Raises:
        InputError: An argument or the session is invalid.
        SaveError: The file cannot be written.
    """
    values, file = read_add_request({"name": name, **keys}), SessionFile(Path(path))
    return _commit_change(file, lambda session: add_release(session, values, new_part), dry_run)


def edit(
    path: PathLike,
    name: str | None = None,
    *,
    row: int | None = None,
    rename: str | None = None,
    unset: Iterable[str] | str = (),
    new_part: bool = False,
    dry_run: bool = False,
    **keys: object,
) -> ChangeResult:
    """Change a planned release, selected by `name`, `row` or an `id` in `keys`.

    Args:
        path: The session file.
        name: The current name of the release.
        row: Its one-based row number in `list_releases`.
        rename: Its new name.
        unset: The keys to remove, as an iterable or separated by commas.
        new_part: Allow a `part` that the session does not have yet.
        dry_run: Return the result without saving it.
        **keys: New values for its TOML keys. A key supersedes its alternatives, as `epsilon` does
            `scale`.

    Returns:
        The resulting `session` and `balance`, whether it was `saved`, and any `notices`.

    Raises:
        InputError: An argument or the session is invalid, or the selection matches no planned
            release or is ambiguous.
        SaveError: The file cannot be written.
    """
    request = read_edit_request(
        RowSelector(name, row=row), {**keys, "name": rename}, unset, new_part
    )
    file = SessionFile(Path(path))
    return _commit_change(file, lambda session: edit_release(session, request), dry_run)


def remove(
    path: PathLike,
    name: str | None = None,
    *,
    id: object = None,
    row: int | None = None,
    all: bool = False,
    dry_run: bool = False,
) -> ChangeResult:
    """Remove a release from the plan. Its recorded spends are kept.

    Args:
        path: The session file.
        name: The name of the release.
        id: Its id.
        row: Its one-based row number in `list_releases`.
        all: Remove every planned row that matches.
        dry_run: Return the result without saving it.

    Returns:
        The resulting `session` and `balance`, whether it was `saved`, and any `notices`.

    Raises:
        InputError: An argument or the session is invalid, or the selection matches no planned
            release or is ambiguous.
        SaveError: The file cannot be written.
    """
    selector = RowSelector(name, parse_fields_or_raise({"id": id}, PLANNED_FIELDS).get("id"), row)
    file = SessionFile(Path(path))
    return _commit_change(file, lambda session: remove_release(session, selector, all), dry_run)


def allocate(
    path: PathLike,
    how: Literal["proportional", "even", "weights", "margins"] = "proportional",
    *,
    tag: str | None = None,
    reserve: float | Fraction | str | None = None,
    dry_run: bool = False,
) -> AllocateResult:
    """Rewrite the noise of the planned releases so that they fill the budget.

    Args:
        path: The session file.
        how: The allocation strategy.
        tag: Change only the releases with this tag.
        reserve: The budget to leave unallocated: an amount, or a percentage such as "10%".
        dry_run: Return the result without saving it.

    Returns:
        The `outcome` of the change, the `allocation`, and the session `before` it.

    Raises:
        OverBudgetError: No allocation fits the budget and the limits.
        InputError: An argument or the session is invalid.
        SaveError: The file cannot be written.
    """
    inputs = {"how": how, "tag": format_value(tag), "reserve": format_value(reserve)}
    attempts = []

    def operation(session: Session) -> Session:
        after, allocation = allocate_budget(session, inputs)
        attempts.append((allocation, session))
        return after

    return AllocateResult(
        _commit_change(SessionFile(Path(path)), operation, dry_run), *attempts[-1]
    )


def spend(
    path: PathLike,
    name: str,
    *,
    retry: bool = False,
    dry_run: bool = False,
    new_part: bool = False,
    **keys: object,
) -> Session:
    """Check and record a release under one file lock.

    A planned `name`, with the same or no privacy parameters, spends from that row.

    Args:
        path: The session file.
        name: The name of the release.
        retry: Succeed without recording if the `id` is already recorded. Pass it only if the
            earlier attempt published nothing, or this one will publish identical output.
        dry_run: Return the result without saving it.
        new_part: Allow a `part` that the session does not have yet.
        **keys: The release's TOML keys. Instead of privacy parameters, they may hold an OpenDP
            `measurement` with its `d_in`, or a dp-accounting `event`.

    Returns:
        The session with the spend.

    Raises:
        OverBudgetError: The spend would exceed the budget or a limit.
        AlreadyRecordedError: The `id` is already recorded, and `retry` is false.
        InputError: An argument or the session is invalid.
        SaveError: The file cannot be written.
    """
    return record(path, name, retry=retry, dry_run=dry_run, new_part=new_part, **keys).session


def record(
    path: PathLike,
    name: str,
    *,
    retry: bool = False,
    dry_run: bool = False,
    new_part: bool = False,
    **keys: object,
) -> SpendReceipt:
    """Record a release as `spend` does, and return its receipt.

    Args:
        path: The session file.
        name: The name of the release.
        retry: Succeed without recording if the `id` is already recorded. Pass it only if the
            earlier attempt published nothing, or this one will publish identical output.
        dry_run: Return the result without saving it.
        new_part: Allow a `part` that the session does not have yet.
        **keys: The release's TOML keys. Instead of privacy parameters, they may hold an OpenDP
            `measurement` with its `d_in`, or a dp-accounting `event`.

    Returns:
        The `session`, the `releases` with the noise to apply, and whether they were `recorded`.

    Raises:
        OverBudgetError: The spend would exceed the budget or a limit.
        AlreadyRecordedError: The `id` is already recorded, and `retry` is false.
        InputError: An argument or the session is invalid.
        SaveError: The file cannot be written.
    """
    request = read_spend_command({"name": name, **keys}, retry, new_part)
    by = parse_fields_or_raise({"by": keys.get("by")}, SPEND_FIELDS).get("by")
    file, receipts = SessionFile(Path(path)), []

    def operation(session: Session) -> Session:
        try:
            receipts.append(record_spend(session, request, create_audit_info(by)))
        except InputError as error:
            has_location = type(error) is InputError and any(
                problem.place for problem in error.problems
            )
            raise error.add_location(str(path)) if has_location else error from None
        return receipts[0].session

    if dry_run:
        file.preview(operation)
        return receipts[0]._replace(recorded=False)
    saved = file.commit(operation)
    return receipts[0]._replace(session=saved)


def void(
    path: PathLike,
    id: object = None,
    *,
    reason: str,
    name: str | None = None,
    date: object = None,
    by: str | None = None,
) -> Session:
    """Void a spend that was never published. It stays in the history.

    Args:
        path: The session file.
        id: The spend's id or uid. Without it, `name` and `date` must identify one spend.
        reason: The reason to record.
        name: The spend's name.
        date: The spend's date.
        by: The author to record. By default, the current user.

    Returns:
        The session with the spend voided.

    Raises:
        InputError: `reason` is empty, the session is invalid, or the selection does not match
            exactly one spend.
        SaveError: The file cannot be written.
    """
    keys = read_void_request({"id": id, "name": name, "date": date, "by": by})
    audit_info = create_audit_info(keys.get("by"))
    return SessionFile(Path(path)).commit(
        lambda session: void_spend(session, keys, reason, audit_info)
    )


def calibrate(
    mechanism: str, *, session: SessionOrPath | None = None, remaining: bool = False, **keys: object
) -> CalibratorFigures:
    """Convert between the privacy loss, the noise and the margin of error of a mechanism.

    Args:
        mechanism: The name of the mechanism, such as "laplace".
        session: A session or path that supplies the dataset and the balance. It is only read.
        remaining: Use the budget that remains after the plan of `session`.
        **keys: The flags of `dptui calibrate`, with underscores.

    Returns:
        The fields of `dptui calibrate --json`, as attributes.

    Raises:
        OverBudgetError: `remaining` is true, and no budget remains.
        InputError: An argument or the session is invalid.
    """
    inputs = {key: format_value(value) for key, value in keys.items() if value is not None}
    dataset_values = {key: inputs.pop(key) for key in COST_AFFECTING_DATASET_KEYS if key in inputs}
    if session is None and remaining:
        raise InputError.for_key("remaining", "needs a session")
    if session is not None and dataset_values:
        raise InputError(
            *(Problem(key, "comes from the session; omit it") for key in dataset_values)
        )
    balance = Balance(
        create_unbudgeted_session(read_dataset(dataset_values))
        if session is None
        else _resolve_session(session)
    )
    return get_calibrator_figures(
        calibrate_from_keys(mechanism, inputs, balance, remaining), balance
    )


def plan(
    *,
    quantities: int | None = None,
    epsilon: NumberInput | None = None,
    subjects: NumberListInput | None = None,
    prior_fold: NumberListInput | None = None,
    prior_low: NumberListInput | None = None,
    prior_high: NumberListInput | None = None,
    linear: bool = False,
    fold_error: NumberInput | None = None,
    error: NumberInput | None = None,
    f: NumberInput | None = None,
    expected: NumberListInput | None = None,
    spread: NumberListInput | None = None,
    delta: NumberInput | None = None,
    appearances: int | None = None,
    adjacency: str | None = None,
    session: SessionOrPath | None = None,
    remaining: bool = False,
) -> StudyFigures:
    """Evaluate a release of noisy means by f = d/(εN), solving for the omitted input.

    Args:
        quantities: The number of means, d.
        epsilon: The total ε.
        subjects: The number of subjects N, or one for each cohort.
        prior_fold: The ratio of the upper to the lower public bound, or one for each quantity.
        prior_low: The lower public bound, or one for each quantity.
        prior_high: The upper public bound, or one for each quantity.
        linear: Measure errors as differences, not ratios.
        fold_error: The target error, as a ratio.
        error: The target error, as a difference. It implies `linear`.
        f: The target noise-to-signal ratio.
        expected: A public estimate of each mean.
        spread: The public standard deviation between subjects.
        delta: The δ of the Gaussian mechanism to compare with.
        appearances: The max records per privacy unit. It excludes `session`.
        adjacency: The adjacency relation. It excludes `session`.
        session: A session or path that supplies the dataset and the balance. It is only read.
        remaining: Use the budget that remains after the plan of `session`. It excludes `epsilon`.

    Returns:
        The fields of `dptui plan --json`, as attributes. `fits` is None without `session`.

    Raises:
        OverBudgetError: `remaining` is true, and no budget remains.
        InputError: An argument or the session is invalid.
    """
    if remaining and (session is None or epsilon is not None):
        raise InputError.for_key("remaining", "needs a session, and excludes epsilon")
    dataset_values = {"appearances": appearances, "adjacency": adjacency}
    if session is not None and (
        key := next((key for key in dataset_values if dataset_values[key]), None)
    ):
        raise InputError.for_key(key, "comes from the session; omit it")
    keys = {
        "quantities": quantities,
        "epsilon": 1 if remaining else epsilon,
        "subjects": subjects,
        "prior_fold": prior_fold,
        "prior_low": prior_low,
        "prior_high": prior_high,
        "fold_error": fold_error,
        "error": error,
        "f": f,
        "expected": expected,
        "spread": spread,
        "delta": delta,
    }
    inputs = infer_planner_inputs(
        {key: _format_input(value) for key, value in keys.items() if value is not None}, linear
    )
    balance = Balance(
        create_unbudgeted_session(read_dataset(dataset_values))
        if session is None
        else _resolve_session(session)
    )
    return plan_study(inputs, balance, remaining).figures


def _format_input(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ", ".join(map(str, value))
    return str(value)


def review(session: SessionOrPath) -> list[ReviewFinding]:
    """Check a session for the problems that a privacy reviewer would raise.

    Args:
        session: A session, or the path of a session file.

    Returns:
        The findings, most serious first. An empty list does not mean that ε is safe.

    Raises:
        InputError: The session is invalid.
    """
    return build_review_findings(review_session(_resolve_session(session)).findings)


def approve(path: PathLike, *, by: str | None = None, note: str | None = None) -> ApprovalEntry:
    """Record approval of the current budget, limits and plan.

    Args:
        path: The session file.
        by: The approver. By default, the current user.
        note: A note to store with the approval.

    Returns:
        The recorded approval.

    Raises:
        OverBudgetError: The spends or the plan exceed the budget or a limit.
        InputError: An argument or the session is invalid.
        SaveError: The file cannot be written.
    """
    inputs, audit_info = {"by": by or "", "note": note or ""}, create_audit_info()
    file = SessionFile(Path(path))
    result = _commit_change(
        file, lambda session: approve_session(session, inputs, audit_info), False
    )
    return result.session.approvals[-1]


def compare(*sessions: SessionOrPath) -> PlanComparison:
    """Compare each session with the first, or a single session with its alternatives.

    Args:
        *sessions: Sessions, or paths of session files.

    Returns:
        The balance and risk of each session, and the differences by group and by release.

    Raises:
        InputError: A session is invalid, or there is nothing to compare.
    """
    return compare_sessions(
        dict(zip(_choose_unique_names(sessions), map(_resolve_session, sessions), strict=True))
    )


def _choose_unique_names(sessions: Sequence[SessionOrPath]) -> list[str]:
    """Return a unique name for each session: short names, else full paths, else numbered names."""
    short_names = [x.name if isinstance(x, Session) else Path(x).name for x in sessions]
    full_names = [x.name if isinstance(x, Session) else os.fspath(x) for x in sessions]
    numbered_names = [f"{number}. {name}".strip() for number, name in enumerate(short_names, 1)]
    return next(
        x for x in (short_names, full_names, numbered_names) if all(x) and len(set(x)) == len(x)
    )


def report(path: PathLike, format: str = "markdown") -> str:
    """Render the audit report.

    Args:
        path: The session file. A path is required because the report states its hash.
        format: "markdown" or "html".

    Returns:
        The text of the report.

    Raises:
        InputError: An argument or the session is invalid.
    """
    file = SessionFile(Path(path))
    session = file.read()
    with locate_errors(file.path):
        return format_report(session, file.path.name, file.text, format)


def import_table(
    path: PathLike, table: PathLike, *, dry_run: bool = False, **options: object
) -> ImportReceipt:
    """Append all the new rows of a table or an Opacus history, or none of them.

    Args:
        path: The session file.
        table: The CSV, TSV, xlsx or JSON file to import.
        dry_run: Return the result without saving it.
        **options: The flags of `dptui import`, such as `status="spent"` or `columns={"cost":
            "rho"}`.

    Returns:
        The `outcome` of the change, the `imported` batch, and its row `counts` by status.

    Raises:
        OverBudgetError: The spent rows would exceed the budget or a limit.
        InputError: The table, an option or the session is invalid.
        SaveError: The file cannot be written.
    """
    file = SessionFile(Path(path))
    before, source = file.read(), ImportFile(Path(table))
    imported = source.read(before, options)  # slow, so parse before taking the lock

    def append_rows(session: Session) -> Session:
        nonlocal imported
        imported = source.read(session, options)
        with locate_errors(table):
            return source.append_releases(session, options, create_audit_info())[0]

    result = _commit_change(file, append_rows, dry_run)
    return ImportReceipt(result, imported)


def export(
    session: SessionOrPath, output: PathLike | None = None, format: str | None = None
) -> bytes:
    """Export the ledger as a table.

    Args:
        session: A session, or the path of a session file.
        output: A file to write the table to. It is owner-only if `session` is not a path.
        format: "csv", "xlsx" or "json". By default, the extension of `output`, else "csv".

    Returns:
        The content of the table.

    Raises:
        InputError: An argument or the session is invalid.
        SaveError: `output` cannot be written.
    """
    path = None if output is None else Path(output)
    content = export_session(
        _resolve_session(session), select_output_format(path, format, EXPORT_FORMATS)
    )
    if path:
        write_output(path, content, None if isinstance(session, Session) else Path(session))
    return content


class IntegrityFinding(NamedTuple):
    kind: str
    """`missing`, `cheapened`, `increased`, `replaced` or `cap_raised`."""
    name: str | None
    """The name of the spend, or None if the finding is not about a spend."""
    message: str


class VerificationResult(NamedTuple):
    findings: Sequence[IntegrityFinding]
    compared: bool
    """False if there was nothing to compare with: no journal, or no such file at that revision."""
    journal_error: str | None = None
    """Why the journal cannot be read."""
    unverified: str | None = None
    """Why nothing was compared, unless the session has no earlier version to compare with."""

    @property
    def ok(self) -> bool:
        return not self.findings and self.unverified is None

    def __bool__(self) -> bool:
        return self.ok


def verify(path: PathLike, since: PathLike | None = None) -> VerificationResult:
    """Check a session for missing or altered spends, and for caps raised without a reason.

    Args:
        path: The session file.
        since: An older session file or a git revision to compare with. By default, the journal.

    Returns:
        The fields of `dptui verify --json`, as attributes. It is true if verification passed.

    Raises:
        InputError: The session or `since` is unreadable or invalid.
    """
    file = SessionFile(Path(path), warns=False)
    session = file.read()
    if since is not None:
        older = _read_older_document(file, since)
        findings = _build_integrity_findings(file.verify(older)) if older else []
        return VerificationResult(findings, older is not None, session.journal_error)
    findings = _build_integrity_findings(file.verify())
    unverified = None if file.has_journal else _explain_missing_journal(file.path, session)
    return VerificationResult(findings, file.has_journal, session.journal_error, unverified)


def _explain_missing_journal(path: Path, session: Session) -> str | None:
    """Return why the lack of a journal fails verification, or None if none is expected yet."""
    if session.journal_error:
        return (
            f"The journal cannot be read: {session.journal_error}. Fix it, or start a new one with "
            "`dptui restore FILE --forget --reason …`"
        )
    if orphans := find_orphaned_journals(path):
        return (
            f"This file has no journal, and {orphans[0].name} has no session. If the file was "
            f"renamed, rename that directory to {get_journal_path(path).parent.name}"
        )
    if session.has_spend_history or session.stored_ledger.records:
        return (
            "This file has spends or history but no journal. Compare it with an older version "
            "(--since), or start a journal with `dptui restore FILE`"
        )
    return None


def restore(
    path: PathLike,
    since: PathLike | None = None,
    *,
    forget: bool = False,
    reason: str = "",
    by: str | None = None,
) -> Sequence[IntegrityFinding]:
    """Restore the records that `verify` finds lost. A deleted file is recreated from its journal.

    Args:
        path: The session file.
        since: An older session file or a git revision to compare with. By default, the journal.
        forget: Restore nothing, and accept the current file instead.
        reason: With `forget`, the reason to record.
        by: With `forget`, the author to record. By default, the current user.

    Returns:
        The findings that were resolved.

    Raises:
        InputError: An argument or the session is invalid.
        SaveError: The file cannot be written.
    """
    if reason and not forget:
        raise InputError.for_key("reason", "applies only with forget; restoring needs no reason")
    file = SessionFile(Path(path))
    if not forget and files.recreate_from_journal(file.path):
        return [IntegrityFinding("missing", None, "The whole file is missing")]
    older = None if since is None else _read_older_document(file, since)
    return _build_integrity_findings(
        file.forget(reason, create_audit_info(by), older) if forget else file.restore(older)
    )


def _read_older_document(file: SessionFile, since: PathLike) -> SessionDocument | None:
    file.verify()  # report errors in the current file first, and parse shared rows only once
    text = read_older_version(file.path, os.fspath(since))
    with locate_errors(since):
        return None if text is None else file.parse_version(text)


def _build_integrity_findings(discrepancies: Sequence[Discrepancy]) -> list[IntegrityFinding]:
    def get_spend_name(discrepancy: Discrepancy) -> str | None:
        entry = discrepancy.original.entry
        return entry.release.name if isinstance(entry, SpendEntry) else None

    return [
        IntegrityFinding(item.kind, get_spend_name(item), describe_discrepancy(item))
        for item in discrepancies
    ]

"""Helpers that build sessions and run commands."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from copy import replace
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.accounting.schedule import get_schedule
from dptui.cli import main
from dptui.ledger.spends import PlannedOccurrence, SpendRequest, record_spend_requests
from dptui.storage import journal
from dptui.storage.codec import decode_session
from dptui.storage.toml.parsing import parse_toml


class CliResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def parse_session(text):
    return decode_session(parse_toml(text))


def write_session(directory, text, name="session.toml"):
    path = directory / name
    journal.get_journal_path(path).unlink(missing_ok=True)  # drop an earlier session's spends
    path.write_bytes(text.encode())
    return path


def run_cli(*argv):
    """Run a command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in argv])
    return CliResult(status, out.getvalue(), err.getvalue())


def build_session_toml(budget, *releases, **dataset):
    """Return session TOML from dicts. By default, a release is planned and has a numbered name."""
    tables = [("[budget]", budget), *([("[dataset]", dataset)] if dataset else [])]
    for number, keys in enumerate(releases, 1):
        tables.append(("[[release]]", {"name": f"release {number}", "status": "planned", **keys}))
    return "\n".join(
        heading + "\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for heading, keys in tables
    )


def build_session(budget, *releases, **dataset):
    return parse_session(build_session_toml(budget, *releases, **dataset))


def build_schedule(session):
    return get_schedule(Balance(session))


def spend_planned(session, row, actual, audit_info):
    """Record `actual` as the next occurrence of the planned `row`."""
    return record_spend_requests(
        session, [SpendRequest(actual, PlannedOccurrence(row))], audit_info
    )


def spend_step(session, step, actual, audit_info):
    """Record `actual` as one step of the plan, as the stepper's dialog does."""
    occurrence = PlannedOccurrence(step.row, step.occurrence if step.row.repeat else 0)
    return record_spend_requests(
        session, [SpendRequest(replace(actual, date=step.date), occurrence)], audit_info
    )

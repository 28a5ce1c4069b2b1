"""Keep a differential-privacy budget. Importing this loads neither Textual nor NumPy."""

from dptui.values.errors import (
    AlreadyRecordedError,
    ConflictError,
    DptuiError,
    InputError,
    JournalWarning,
    OverBudgetError,
    SaveError,
)
lazy from dptui import adapters as adapters
lazy from dptui import cli as cli
lazy from dptui.api.allocating import allocate
lazy from dptui.api.balance import new, status, tight_epsilon
lazy from dptui.api.calibrating import calibrate
lazy from dptui.api.configuring import configure
lazy from dptui.api.editing import add, edit, remove
lazy from dptui.api.listing import list_releases
lazy from dptui.api.loading import load
lazy from dptui.api.reviewing import approve, compare, report, review
lazy from dptui.api.spending import record, spend, void
lazy from dptui.api.study import plan
lazy from dptui.api.tables import export, import_table
lazy from dptui.api.verifying import restore, verify
lazy from dptui.values.version import __version__ as __version__

__all__ = [
    "AlreadyRecordedError",
    "ConflictError",
    "DptuiError",
    "InputError",
    "JournalWarning",
    "OverBudgetError",
    "SaveError",
    "add",
    "allocate",
    "approve",
    "calibrate",
    "compare",
    "configure",
    "edit",
    "export",
    "import_table",
    "list_releases",
    "load",
    "new",
    "plan",
    "record",
    "remove",
    "report",
    "restore",
    "review",
    "spend",
    "status",
    "tight_epsilon",
    "verify",
    "void",
]

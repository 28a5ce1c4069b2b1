"""The table of commands, and their exit statuses."""

import argparse
from importlib import import_module
from typing import NamedTuple

EXIT_OK, EXIT_OVER_BUDGET, EXIT_BAD_INPUT, EXIT_ALREADY_RECORDED = range(4)
EXIT_CHECK_FAILED = EXIT_OVER_BUDGET


class Command(NamedTuple):
    module: str
    name: str
    """The name of its Python call. `module` defines `configure_<name>` and `run_<name>`."""
    summary: str
    write_status_key: str = ""
    """For a command that writes: the JSON key that reports whether the write happened."""

    def configure_parser(self, parser: argparse.ArgumentParser) -> None:
        getattr(import_module(f"dptui.cli.{self.module}"), f"configure_{self.name}")(parser)

    def run(self, options: argparse.Namespace) -> int:
        return int(getattr(import_module(f"dptui.cli.{self.module}"), f"run_{self.name}")(options))


COMMANDS = {
    "new": Command("settings", "new", "Create a session"),
    "configure": Command("settings", "configure", "Change the cap, a limit or a setting", "saved"),
    "status": Command("status", "status", "Show the balance"),
    "list": Command("status", "list_releases", "List the releases, or those that are due"),
    "add": Command("editing", "add", "Add a release to the plan", "saved"),
    "edit": Command("editing", "edit", "Change a planned release", "saved"),
    "remove": Command("editing", "remove", "Remove a release from the plan", "saved"),
    "allocate": Command("editing", "allocate", "Allocate the budget to planned releases", "saved"),
    "spend": Command("spending", "spend", "Check and record a release", "recorded"),
    "void": Command("spending", "void", "Void a spend that was never published", "saved"),
    "calibrate": Command(
        "worksheets", "calibrate", "Convert between privacy, noise and margin of error"
    ),
    "plan": Command("worksheets", "plan", "Plan a study: solve f = d/(εN)"),
    "review": Command("reviewing", "review", "List review findings"),
    "compare": Command("reviewing", "compare", "Show sessions side by side"),
    "approve": Command(
        "reviewing", "approve", "Record approval of the budget and the plan", "saved"
    ),
    "report": Command("reviewing", "report", "Write the audit report"),
    "verify": Command("integrity", "verify", "Check that no spend is missing or altered"),
    "restore": Command("integrity", "restore", "Restore missing or altered spends", "saved"),
    "import": Command("tables", "import_table", "Append the rows of a table", "saved"),
    "export": Command("tables", "export", "Write the ledger as a table"),
    "completion": Command("shell", "completion", "Print a shell completion script"),
}
OPEN_APP_COMMAND = Command("shell", "open_app", "Keep a differential-privacy budget.")

"""The `dptui` command. It dispatches to a sub-command, and reports its errors."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dptui.cli.commands import (
    COMMANDS,
    EXIT_ALREADY_RECORDED,
    EXIT_BAD_INPUT,
    EXIT_OK,
    EXIT_OVER_BUDGET,
    OPEN_APP_COMMAND,
    Command,
)
from dptui.cli.parser import CommandParser
from dptui.values.errors import (
    AlreadyRecordedError,
    DptuiError,
    InputError,
    JournalWarning,
    OverBudgetError,
)
from dptui.values.fields import format_suggestion
from dptui.values.formatting import escape_control_characters
from dptui.values.version import __version__
lazy from dptui.cli.output import print_json

_EPILOG = """commands:
{commands}

examples:
  dptui                      choose, create or copy a session
  dptui clinic.toml          open it in the app
  dptui status clinic.toml   print its balance
  dptui spend --help         a command's flags and examples

exit status: 0 success, 1 refused or a failed check, 2 bad input or a failed write,
3 already recorded"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The arguments after the program name. If None, use `sys.argv` and disable garbage
            collection for the process.

    Returns:
        The exit status. Errors are printed to standard error, not raised.
    """
    if argv is None:
        # A large ledger allocates about a million objects and no garbage, so collection only costs
        # time, during the command and at exit. The app re-enables it after start-up.
        gc.disable()
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a spend must not fail on printing ε
    try:
        exit_status = _run_and_report_errors(list(sys.argv[1:] if argv is None else argv))
        print(end="", flush=True)  # flush while a failure can still be reported
        return exit_status
    except SystemExit:  # argparse has printed the help or the version
        return EXIT_OK
    except OSError as error:  # from standard output; file errors are wrapped in DptuiError
        is_broken_pipe, notes = isinstance(error, BrokenPipeError), getattr(error, "__notes__", [])
        if notes or not is_broken_pipe:
            _print_error("\n".join([str(error), *notes]))
        _discard_output()
        return 141 if is_broken_pipe else EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return 130


def _discard_output() -> None:
    """Redirect an unwritable stdout to the null device, so that the flush at exit succeeds."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run_and_report_errors(arguments: list[str]) -> int:
    try:
        return _dispatch_command(arguments.copy())
    except DptuiError as error:
        _print_error(error)
        if "--json" in arguments:  # check the raw arguments, because parsing may have failed
            _print_error_json(error, COMMANDS.get(arguments[0]))
        if isinstance(error, AlreadyRecordedError):
            return EXIT_ALREADY_RECORDED
        return EXIT_OVER_BUDGET if isinstance(error, OverBudgetError) else EXIT_BAD_INPUT


def _print_error(message: object) -> None:
    for line in str(message).split("\n"):
        print(f"dptui: {escape_control_characters(line)}", file=sys.stderr)


def _print_error_json(error: DptuiError, command: Command | None) -> None:
    write_status = {command.write_status_key: False} if command and command.write_status_key else {}
    print_json({**write_status, "error": error.kind, "message": str(error), **error.figures})


def _dispatch_command(arguments: list[str]) -> int:
    """Parse `arguments` and run the command. Import only its module, to minimise start-up time."""
    parser = CommandParser()
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    if arguments and arguments[0] in COMMANDS:
        name = arguments.pop(0)
        command = COMMANDS[name]
        parser.prog = f"dptui {name}"
    else:
        _reject_unknown_command(arguments)
        command = OPEN_APP_COMMAND
        parser.usage = "dptui [FILE]\n       dptui COMMAND ..."
        commands = "\n".join(f"  {name:11}{entry.summary}" for name, entry in COMMANDS.items())
        parser.epilog = _EPILOG.format(commands=commands)
        parser.add_argument("--version", action="version", version=f"dptui {__version__}")
    parser.description = command.summary
    with _report_warnings(is_enabled=command is not OPEN_APP_COMMAND):
        command.configure_parser(parser)
        options = parser.parse_options(arguments)
        try:
            exit_status = command.run(options)
            print(end="", flush=True)
            return exit_status
        except OSError as error:
            if command.write_status_key == "saved" and not getattr(options, "dry_run", None):
                error.add_note(f"{options.file} may have been saved; check it before you retry.")
            raise
        except InputError as error:
            raise InputError(*map(parser.replace_key_with_flag, error.problems)) from None


@contextmanager
def _report_warnings(is_enabled: bool) -> Iterator[None]:
    """Print each distinct warning to stderr if `is_enabled`. The app displays its own."""
    printed_messages = set()

    def print_warning(message: object, *_: object) -> None:
        if is_enabled and str(message) not in printed_messages:
            printed_messages.add(str(message))
            _print_error(message)

    with warnings.catch_warnings(action="always", category=JournalWarning):
        warnings.showwarning = print_warning  # type: ignore[assignment]
        yield


def _reject_unknown_command(arguments: Sequence[str]) -> None:
    if arguments and arguments[0].isalpha() and not os.path.lexists(argument := arguments[0]):
        suggestion = format_suggestion(argument.lower(), COMMANDS) or "; see `dptui --help`"
        raise InputError.for_key("", f'"{argument}" is neither a command nor a file{suggestion}')

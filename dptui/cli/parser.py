"""The parser of a command line. Every use of argparse's private attributes is in this module."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dptui.values.errors import InputError, Problem
from dptui.values.fields import format_suggestion

_ADVANCED_GROUP_TITLE = "less common options"


class CommandParser(argparse.ArgumentParser):
    """An argument parser that raises a one-line InputError with a suggestion, and does not exit."""

    def __init__(self) -> None:
        formatter_class = argparse.RawDescriptionHelpFormatter
        super().__init__("dptui", formatter_class=formatter_class, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1e3 and -1/2 are not flags

    def format_help(self, formatter: argparse.HelpFormatter | None = None) -> str:
        """Format the help, with `[flags]` instead of every flag in the usage line."""
        operands = (action for action in self._actions if not action.option_strings)
        metavars = (str(action.metavar or action.dest.upper()) for action in operands)
        self.usage = self.usage or " ".join(("%(prog)s", *metavars, "[flags]"))
        return super().format_help(formatter)

    def error(self, message: str) -> NoReturn:
        raise InputError.for_key("", f"{message}; see `{self.prog} --help`")

    def parse_options(self, arguments: Sequence[str]) -> argparse.Namespace:
        options, unknown = self.parse_known_args(self._fill_switch_values(arguments))
        if flags := [
            argument.partition("=")[0] for argument in unknown if re.match("--?[a-zA-Z]", argument)
        ]:
            raise InputError(*map(self._build_unknown_flag_problem, flags))
        if unknown:
            self.error(f'"{unknown[0]}" is an unexpected argument; quote a value that has spaces')
        return options

    def _fill_switch_values(self, arguments: Sequence[str]) -> list[str]:
        """Append `=true` to bare boolean flags, so that `--reserved FILE` does not consume FILE."""
        filled = list(arguments)
        for index, next_argument in enumerate(arguments[1:]):
            action = self._option_string_actions.get(filled[index])
            is_value = next_argument.strip().lower() in ("yes", "no", "true", "false", "")
            if action and action.nargs == "?" and action.const == "true" and not is_value:
                filled[index] += "=true"
        return filled

    def _build_unknown_flag_problem(self, flag: str) -> Problem:
        flags = self._option_string_actions
        suggestion = (
            format_suggestion(flag, flags, min_similarity=0.75) or f"; see `{self.prog} --help`"
        )
        return Problem(flag, f"unknown flag{suggestion}")

    def replace_key_with_flag(self, problem: Problem) -> Problem:
        """If `problem` has no file location, replace its key with the corresponding flag."""
        flag = "--" + problem.key.replace("_", "-")
        if problem.place or flag not in self._option_string_actions:
            return problem
        return problem._replace(key=flag)


def get_advanced_group(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Return the `--help` group for advanced flags, creating it on first use."""
    groups = (group for group in parser._action_groups if group.title == _ADVANCED_GROUP_TITLE)
    return next(groups, None) or parser.add_argument_group(_ADVANCED_GROUP_TITLE)


def annotate_for_completion(parser: argparse.ArgumentParser, file_completer: object) -> None:
    """Tell shtab whether each flag takes a file, one of some choices or no value."""
    for action in parser._actions:
        action.help = (action.help or "").partition(". ")[0]
        if action.type is Path or action.metavar in ("FILE", "PATH"):
            action.complete = file_completer  # type: ignore[attr-defined]
        elif action.const == "true":
            action.nargs = 0
        elif choices := getattr(action, "completions", None):
            action.choices = choices

"""Command-line flags derived from `Field`s. A flag is the TOML key with hyphens."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from dptui.cli.parser import get_advanced_group
from dptui.values.errors import InputError
from dptui.values.fields import Field, parse_boolean


def format_flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def check_exclusive_flags(keys: Sequence[str]) -> None:
    """Raise InputError if `keys`, the mutually exclusive keys that were given, has several."""
    if len(keys) > 1:
        raise InputError.for_key(keys[-1], f"give only one of {_format_flag_list(keys)}")


def _format_flag_list(keys: Sequence[str]) -> str:
    *others, last = map(format_flag, keys)
    return f"{', '.join(others)} and {last}"


def add_field_flags(parser: argparse.ArgumentParser, fields: Iterable[Field]) -> None:
    """Add a flag for each field. A boolean needs no value; advanced fields have their own group."""
    for field in fields:
        is_switch = field.parse is parse_boolean
        choices = f" One of: {', '.join(field.choices)}." if field.choices and not is_switch else ""
        action = (get_advanced_group(parser) if field.is_advanced else parser).add_argument(
            format_flag(field.key),
            action=_StoreOnceAction,
            nargs="?" if is_switch else None,
            const="true" if is_switch else None,
            metavar="yes|no" if is_switch else field.key.split("_")[-1].upper(),
            help=(field.help + choices).replace("%", "%%"),
        )
        vars(action)["completions"] = field.choices  # `field.parse` validates, not argparse


class _StoreOnceAction(argparse.Action):
    """Rejects a flag repeated with another value, and an empty value such as an unset $DELTA."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"{option_string} is given twice")
        if not str(values).strip():
            parser.error(f"{option_string} is empty")
        setattr(namespace, self.dest, values)


def get_flag_values(options: argparse.Namespace, fields: Iterable[Field]) -> dict[str, str]:
    """Return the unparsed value of each of `fields` that is set in `options`, by key."""
    values = {field.key: getattr(options, field.key, None) for field in fields}
    return {key: value for key, value in values.items() if value is not None}


def add_file_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="The session file.")


def normalize_choice_argument(text: str) -> str:
    return text.strip().lower()


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")

"""The file path field: its definition, parsing, completion and default value."""

import os
from contextlib import suppress
from itertools import chain, count, islice
from os.path import expanduser, lexists
from pathlib import Path

from dptui.tui.widgets.form import Values
from dptui.values import fields
from dptui.values.errors import InputError
from dptui.values.fields import Field

_MAX_DIRECTORY_ENTRIES = 2_000


def make_path_field(help_text: str) -> Field:
    return Field(
        "file", "File", fields.parse_text, f"{help_text} A relative path starts at {Path.cwd()}."
    )


def parse_path_field(values: Values, suffix: str = "") -> Path:
    """Return the path in `values["file"]`, appending `suffix` if it has no extension."""
    if not (text := values["file"].strip()):
        raise InputError.for_key("file", "missing; give a path")
    path = Path(expanduser(text))  # noqa: PTH111 (Path's own raises on an unknown user)
    return path if path.suffix or path.is_dir() else path.with_name(path.name + suffix)


def list_path_completions(prefix: str) -> list[str]:
    """Return the paths of the files and directories that start with `prefix`."""
    directory, separator, name_prefix = prefix.rpartition("/")
    with (
        suppress(OSError, ValueError),
        os.scandir(expanduser(directory + separator) or ".") as entries,  # noqa: PTH111
    ):
        return sorted(
            directory + separator + entry.name + "/" * entry.is_dir()
            for entry in islice(entries, _MAX_DIRECTORY_ENTRIES)
            if entry.name.startswith(name_prefix)
            and (name_prefix or not entry.name.startswith("."))
        )
    return []


def find_unused_path(stem: str, suffix: str) -> Path:
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(Path(name + suffix) for name in names if not lexists(name + suffix))

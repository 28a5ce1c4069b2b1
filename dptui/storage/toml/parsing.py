"""Parsing TOML, with errors that give the line and a suggested fix."""

import re
from typing import Any

from tomli import TOMLDecodeError, loads  # tomllib, compiled

from dptui.storage.toml.syntax import DOTTED_KEY_PATTERN, mask_strings_and_comments
from dptui.values.errors import InputError
from dptui.values.input_limits import MAX_NUMBER_LENGTH, MAX_RELEASES, TOO_MANY_RELEASES_MESSAGE

_DEEP_KEY = re.compile(
    f"{DOTTED_KEY_PATTERN}(?:{DOTTED_KEY_PATTERN}){{15}}"
)  # a leading dot is quick to find
_LONG_NUMBER = re.compile(r"=[ \t]*+[\w.+-]{1000}")
_ROW_START = re.compile(r"\[\[[ \t]*+release|[\[,]\s*+\{", re.IGNORECASE)


class FloatText(str):
    """The source text of a float, so that the number parser receives every digit."""


def parse_toml(text: str) -> dict[str, Any]:
    if _find_exceeded_limit(text) and (
        cause := _find_exceeded_limit(mask_strings_and_comments(text))
    ):
        raise InputError.for_key("", cause)
    try:
        return loads(text.removeprefix("\ufeff"), parse_float=FloatText)
    except TOMLDecodeError as error:
        raise InputError.for_key(
            "", f"not valid TOML: {_explain_syntax_error(str(error), text)}"
        ) from None
    except RecursionError:
        raise InputError.for_key("", "is nested too deeply to be a session") from None
    except ValueError:
        raise InputError.for_key("", "holds a number with too many digits") from None


def _find_exceeded_limit(text: str) -> str | None:
    """Return the input limit that `text` exceeds. Parsing is quadratic in a dotted key's depth."""
    if _DEEP_KEY.search(text):
        return "is nested too deeply to be a session"
    if _LONG_NUMBER.search(text):
        return f"holds a number with too many digits; the limit is {MAX_NUMBER_LENGTH} characters"
    may_be_long = text.count("[[") + text.count("{") > MAX_RELEASES
    if may_be_long and len(_ROW_START.findall(text)) > MAX_RELEASES:
        return TOO_MANY_RELEASES_MESSAGE
    return None


def _explain_syntax_error(cause: str, text: str) -> str:
    """Return the parser's message with the offending line and a suggested fix."""
    lines = text.split("\n")
    cause = cause.replace("(at end of document", f"(at line {len(lines)}, the last")
    match = re.search(r"at line (\d+)[^(]*$", cause)
    line = lines[int(match[1]) - 1].strip(" \t\r")[:80] if match else ""
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        hint = "This is a merge conflict; in the history, keep the lines of both sides"
    elif "\r" in line:
        hint = "Lines must end with LF or CRLF, not CR alone"
    elif invalid_character := re.search(r"[^\S \t]|[“”‘’]", line.partition("#")[0]):
        hint = f"It holds U+{ord(invalid_character[0]):04X}; retype it with plain spaces and quotes"
    elif "(at line 1," in cause and "=" not in line and re.search("[,;\t{]", line):
        hint = "If this is a table or an export, import it into a session"
    elif "overwrite" in cause or "twice" in cause:
        hint = "Give each key once, and start each release with its own [[release]]"
    else:
        hint = 'Words, and numbers like "0,35" or "1/3", need quotes'
    return f"{cause}: {line}. {hint}" if line else f"{cause}. {hint}"

"""Finding recent, nearby and example sessions, and storing per-user state."""

import os
import re
from contextlib import suppress
from pathlib import Path

lazy from platformdirs import user_state_path

_MAX_RECENT_SESSIONS = 10
_MAX_NEARBY_SESSIONS = 30
_BUDGET_PATTERN = re.compile(rb"^[^\w#\n]*budget\b", re.IGNORECASE | re.MULTILINE)


def _get_state_path(name: str) -> Path:
    return user_state_path("dptui") / name


def read_user_state(name: str) -> str:
    """Return the text that `write_user_state` last stored as `name`, or an empty string."""
    try:
        return _get_state_path(name).read_text("utf-8", "surrogateescape")
    except OSError:
        return ""


def write_user_state(name: str, text: str) -> None:
    """Store `text` as `name`. The state is optional, so an OSError is ignored."""
    with suppress(OSError):
        _get_state_path(name).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        _get_state_path(name).write_text(text, "utf-8", "surrogateescape")


def list_recent_sessions() -> list[Path]:
    lines = read_user_state("recent").splitlines()
    return [path for path in map(Path, lines) if os.path.isfile(path)]  # noqa: PTH113 (never raises)


def add_recent_session(path: Path) -> None:
    paths = list(dict.fromkeys([path.absolute(), *list_recent_sessions()]))[:_MAX_RECENT_SESSIONS]
    write_user_state("recent", "\n".join(map(str, paths)))


def find_nearby_sessions(directory: Path) -> list[Path]:
    """Return the TOML files with a budget in `directory` or its `sessions`, except the examples."""
    candidates = sorted([*directory.glob("*.toml"), *directory.glob("sessions/*.toml")])
    example_paths = {path.resolve() for path in get_example_paths().values()}
    return [p for p in candidates if _mentions_budget(p) and p.resolve() not in example_paths][
        :_MAX_NEARBY_SESSIONS
    ]


def _mentions_budget(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_BUDGET_PATTERN.search(file.read(65_536)))
    return False


EXAMPLE_NAMES = ("clinic", "pilot-study", "training", "census-2020", "hospital", "page-views")


def get_example_paths() -> dict[str, Path]:
    """Return the examples by name: in the package in a wheel, in sessions/ in a checkout."""
    package = Path(__file__).parents[1]
    directory = (
        package / "examples" if (package / "examples").is_dir() else package.parent / "sessions"
    )
    return {name: directory / f"{name}.toml" for name in EXAMPLE_NAMES}

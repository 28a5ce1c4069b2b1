"""The public Python API of the package."""

import gc
import inspect
import subprocess
import sys

import pytest

import dptui
from dptui.cli.commands import COMMANDS

CALLS = [name for name in dptui.__all__ if name.islower()]


def test_every_command_has_python_call():
    names = {command.name for command in COMMANDS.values()}
    assert names - set(CALLS) == {"completion"}


@pytest.mark.parametrize("name", CALLS)
def test_call_is_typed_and_documented(name):
    call = getattr(dptui, name)
    signature = inspect.signature(call)
    annotations = [
        signature.return_annotation,
        *(x.annotation for x in signature.parameters.values()),
    ]
    assert inspect.Signature.empty not in annotations
    headings = ["Args", "Returns", "Raises", *signature.parameters]
    assert [heading for heading in headings if f"{heading}:" not in call.__doc__] == []


def test_importing_loads_only_the_errors():
    script = "import sys, dptui; print(*sorted(x for x in sys.modules if x.startswith('dptui')))"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert loaded.split() == ["dptui", "dptui.values", "dptui.values.errors"]


def test_calls_do_not_change_garbage_collector_settings(tmp_path, monkeypatch):
    for function_name in ("disable", "freeze", "set_threshold"):
        monkeypatch.setattr(
            gc, function_name, lambda *_, name=function_name: pytest.fail(f"gc.{name}")
        )
    dptui.new(path := tmp_path / "s.toml", epsilon=1, delta=1e-6)
    dptui.spend(path, "Counts", epsilon=0.25)
    assert dptui.cli.main(["list", str(path)]) == 0
    assert dptui.status(path)["epsilon_spent"] == 0.25 >= dptui.tight_epsilon(path)

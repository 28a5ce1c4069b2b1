import shutil
import subprocess

import pytest

from tests.support import run_cli


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("dptui sp", ["spend"]),
        ("dptui spend s.toml --dry", ["--dry-run"]),
        ("dptui spend s.toml --mechanism discrete-l", ["discrete-laplace"]),
        ("dptui add s.toml --reserved --coun", ["--count"]),
        ("dptui status cl", ["clinic.toml"]),
    ],
)
def test_bash_completes(tmp_path, line, expected):
    (tmp_path / "clinic.toml").touch()
    (tmp_path / "script").write_text(run_cli("completion", "bash").out)
    completion_script = f"""source ./script; COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
        _shtab_dptui; echo "${{COMPREPLY[@]}}" """
    process = subprocess.run(
        ["bash", "-c", completion_script], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.split() == expected


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script(shell):
    script = run_cli("completion", shell).out
    assert "new-part" in script and "discrete-laplace" in script
    if shutil.which(shell):
        subprocess.run([shell, "-n"], input=script, text=True, check=True)

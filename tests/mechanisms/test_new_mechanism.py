"""Adding a mechanism takes one module and one registry entry. Tested in a copy of the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import dptui
from tests import support


def test_new_mechanism_works_in_files_flags_tables_forms_and_commands(tmp_path):
    source_directory = Path(__file__).parent
    shutil.copytree(Path(dptui.__file__).parent, tmp_path / "dptui")
    (tmp_path / "tests").mkdir()
    shutil.copy(support.__file__, tmp_path / "tests")
    (tmp_path / "tests" / "__init__.py").touch()
    shutil.copy(source_directory / "jitter.py", tmp_path / "dptui/mechanisms")
    registry = tmp_path / "dptui/mechanisms/registry.py"
    source = registry.read_text().replace(")\nMECHANISMS =", "    Jitter,\n)\nMECHANISMS =")
    registry.write_text("from dptui.mechanisms.jitter import Jitter\n" + source)
    command = [sys.executable, "-c", (source_directory / "jitter_scenario.py").read_text()]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.stderr == ""
    results = json.loads(process.stdout)
    assert results["exit_statuses"] == [0, 0, 0]
    assert results["before"] == 0.85  # 2/20 + 2/4 + 2/8
    assert 1.999 < results["after"] <= 2
    assert 4 <= float(results["calibrated"]["spread"]) < 4.001
    assert "spread 8" in results["report"]
    assert "jitter" in results["export"]
    assert {"spread", "trials", "sample", "part"} <= set(results["form"])

"""Install a built wheel and a git URL of the checkout, and run the same job with each."""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.terminal import DOWN, Terminal

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]


def build_wheel(output_directory: Path) -> Path:
    command = [sys.executable, "-m", "build", "--outdir", output_directory, PROJECT_DIRECTORY]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return next(output_directory.glob("*.whl"))


def install_package(requirement: str, directory: Path) -> Path:
    """Install `requirement` in a new environment in `directory`, and return its `dptui` script."""
    venv.create(directory / "env", with_pip=True)
    scripts = directory / "env" / "bin"
    subprocess.run([scripts / "pip", "install", "--quiet", requirement], check=True)
    return scripts / "dptui"


def check_commands(dptui: Path, directory: Path) -> None:
    def run_command(*arguments: str) -> str:
        return subprocess.check_output([dptui, *arguments], cwd=directory, text=True)

    run_command("new", "job.toml", "--example", "clinic")
    run_command("spend", "job.toml", "--name", "Quarterly counts")
    status = json.loads(run_command("status", "job.toml", "--json"))
    assert status["epsilon_spent"] == 2.75, status  # 2.4 in the example, plus 0.35


def check_app(dptui: Path, directory: Path) -> None:
    with Terminal([dptui], directory) as terminal:
        terminal.wait_for_text("census-2020")
        terminal.send(f"{DOWN}{DOWN}\r\r")
        terminal.wait_for_text("remaining")
        terminal.send("m")
        terminal.wait_for_text("the whole plan fixed first")
        terminal.send("a")
        terminal.wait_for_text("╭─ Plan a release")  # only the style sheet draws this frame


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        requirements = {
            "wheel": str(build_wheel(root)),
            "git URL": f"git+{PROJECT_DIRECTORY.as_uri()}",
        }
        for index, (source, requirement) in enumerate(requirements.items()):
            directory = root / str(index)
            dptui = install_package(requirement, directory)
            check_app(dptui, directory)
            check_commands(dptui, directory)
            print(f"The {source} installs, opens an example in the app and records a spend.")


if __name__ == "__main__":
    main()

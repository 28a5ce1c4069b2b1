"""`dptui [FILE]` and `dptui completion`: the entry points that have no Python call."""

import argparse
import sys
from pathlib import Path

lazy import shtab

from dptui.cli.commands import COMMANDS, EXIT_OK
from dptui.cli.parser import annotate_for_completion
from dptui.values.errors import InputError
lazy from dptui.tui.launch import launch_app


def configure_open_app(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="A session to open.")


def run_open_app(options: argparse.Namespace) -> int:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError.for_key(
            "",
            "the app needs a terminal, and there is none. Connect with `ssh -t`, or print the "
            "balance with `dptui status FILE`. `dptui --help` lists the commands.",
        )
    if not sys.stderr.isatty():
        raise InputError.for_key(
            "", "the app draws on standard error, so that cannot be redirected"
        )
    return launch_app(options.file)


def configure_completion(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  dptui completion bash > ~/.local/share/bash-completion/completions/dptui
  dptui completion zsh > ~/.zfunc/_dptui
  dptui completion fish > ~/.config/fish/completions/dptui.fish"""
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="The shell to write it for.")


def run_completion(options: argparse.Namespace) -> int:
    """Print a static script that lists every flag, so that completion never starts Python."""
    root = argparse.ArgumentParser("dptui")
    root.add_argument("--version", action="version", help="Print the version.")
    commands = root.add_subparsers()
    for name, command in COMMANDS.items():
        parser = commands.add_parser(name, help=command.summary)
        command.configure_parser(parser)
        parser.description = command.summary
        annotate_for_completion(parser, file_completer=shtab.FILE)
    print(shtab.complete(root, options.shell))
    return EXIT_OK

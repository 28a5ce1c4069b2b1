"""Sessions in real git repositories, with no set-up."""

import os
import random
import re
import shlex
import subprocess
import sys
import tomllib
from fractions import Fraction
from pathlib import Path

import pytest

import dptui
from dptui.storage.document import SessionDocument
from dptui.storage.journal import has_journal
from tests.support import build_session_toml, run_cli

pytestmark = pytest.mark.filterwarnings("ignore::dptui.JournalWarning")
PLAN = {"name": "Counts", "mechanism": "laplace", "epsilon": 0.5, "count": 4}
STYLES = ["merge", "diff3", "zdiff3"]
_MARKERS = re.compile(r"(?ms)^\|{7}.*?^={7}\n|^(<{7}|={7}|>{7})[^\n]*\n")


class Clone:
    def __init__(self, directory, style="merge"):
        self.directory, self.path, self._style = directory, directory / "s.toml", style

    @classmethod
    def create_with_session(cls, directory, text, style="merge"):
        clone = cls(directory, style)
        directory.mkdir()
        clone.git("init", "-b", "main")
        clone.path.write_text(text)
        clone.commit()
        return clone

    def git(self, *arguments, may_fail=False):
        settings = ["user.name=A", "user.email=a@example.org", f"merge.conflictStyle={self._style}"]
        done = subprocess.run(
            ["git", *(argument for x in settings for argument in ("-c", x)), *map(str, arguments)],
            cwd=self.directory,
            env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"},
            capture_output=True,
            text=True,
        )
        assert may_fail or not done.returncode, done.stderr
        return done.stdout

    def create_clone(self, directory):
        self.git("clone", ".", directory)
        return Clone(directory, self._style)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "Work")

    def merge(self, other, branch="HEAD"):
        """In a conflict, both sides are kept."""
        other.commit()
        self.commit()
        self.git("pull", "--no-rebase", "--no-edit", other.directory, branch, may_fail=True)
        self.path.write_text(_MARKERS.sub("", self.path.read_text()))
        assert tomllib.loads(self.path.read_text())
        self.commit()


def create_clone_pair(tmp_path, text, style="merge"):
    ours = Clone.create_with_session(tmp_path / "ours", text, style)
    return ours, ours.create_clone(tmp_path / "theirs")


def get_file_counts(path):
    """Return the spent and planned counts in the file, ignoring the journal."""
    session = SessionDocument(path.read_text()).session
    return [
        sum(row.count for row in session.get_releases_by_status(x)) for x in ("spent", "planned")
    ]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("rule", ["basic", "fixed-plan", "rdp"])
@pytest.mark.parametrize("top", ["", "format = 1\n"])
def test_two_branches_each_make_the_first_spend_of_one_row(tmp_path, style, rule, top):
    text = top + build_session_toml({"epsilon": 9, "delta": 1e-6, "accounting": rule}, PLAN)
    ours, theirs = create_clone_pair(tmp_path, text, style)
    expected_total = dptui.status(dptui.spend(ours.path, "Counts"))["epsilon_projected"]
    dptui.spend(theirs.path, "Counts")
    ours.merge(theirs)
    assert (get_file_counts(ours.path), dptui.status(ours.path)["epsilon_projected"]) == (
        [2, 2],
        expected_total,
    )
    dptui.spend(ours.path, "Counts")
    assert (
        get_file_counts(ours.path),
        run_cli("verify", ours.path, "--since", "HEAD~").status,
    ) == ([3, 1], 0)
    assert ours.git("ls-files", "-co", "--exclude-standard") == "s.toml\n"


@pytest.mark.parametrize("per", [{}, {"per": "year"}])
def test_branches_that_begin_with_different_rows_freeze_the_same_plan(tmp_path, per):
    monthly = PLAN | {"date": "2999-01-01", "repeat": "monthly"}
    budget = {"epsilon": 9, "accounting": "fixed-plan", **per}
    ours, theirs = create_clone_pair(
        tmp_path, build_session_toml(budget, monthly, monthly | {"name": "Sums"})
    )
    dptui.spend(ours.path, "Counts", count=2)
    dptui.spend(theirs.path, "Sums", date="2999-03-01")
    ours.merge(theirs)
    assert dptui.status(ours.path)["epsilon_projected"] == 4


@pytest.mark.parametrize("style", STYLES)
def test_branches_of_one_checkout_share_its_journal_and_merge_with_no_spend_doubled(
    tmp_path, style
):
    clone = Clone.create_with_session(
        tmp_path / "ours", build_session_toml({"epsilon": 9}, PLAN | {"count": 9}), style
    )
    for branch, spends in (("first", 5), ("second", 1)):
        clone.git("checkout", "-b", branch, "main")
        for _ in range(spends):
            dptui.spend(clone.path, "Counts")
        clone.commit()
    clone.merge(clone, "first")
    assert get_file_counts(clone.path) == [6, 3]


def test_union_merge_driver_keeps_both_sides(tmp_path):
    ours, theirs = create_clone_pair(tmp_path, build_session_toml({"epsilon": 9}, PLAN))
    (ours.directory / ".gitattributes").write_text("s.toml merge=union\n")
    for clone in (ours, theirs):
        dptui.spend(clone.path, "Counts")
        clone.commit()
    ours.git("pull", "--no-rebase", "--no-edit", theirs.directory, "HEAD")
    assert get_file_counts(ours.path) == [2, 2]


def test_one_branch_spends_a_row_and_the_other_edits_it(tmp_path):
    ours, theirs = create_clone_pair(tmp_path, build_session_toml({"epsilon": 9}, PLAN))
    dptui.spend(ours.path, "Counts")
    theirs.path.write_text(theirs.path.read_text().replace("0.5", "0.125"))
    ours.merge(theirs)
    status = dptui.status(ours.path)
    assert (status["epsilon_spent"], status["epsilon_projected"]) == (0.5, 0.875)


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_merge_of_first_spends_keeps_added_row(tmp_path, style):
    ours, theirs = create_clone_pair(tmp_path, build_session_toml({"epsilon": 9}, PLAN), style)
    dptui.add(ours.path, "More", epsilon=1)
    for clone in (ours, theirs):
        dptui.spend(clone.path, "Counts")
    ours.merge(theirs)
    assert get_file_counts(ours.path) == [2, 3]


def test_spends_with_same_id_on_two_branches_both_count(tmp_path):
    ours, theirs = create_clone_pair(tmp_path, build_session_toml({"epsilon": 9}))
    for clone in (ours, theirs):
        dptui.spend(clone.path, "job", epsilon=1, id="run-1")
    ours.merge(theirs)
    assert get_file_counts(ours.path) == [2, 0]
    assert run_cli("spend", ours.path, "--name", "job", "--id", "run-1").status == 3


def test_verify_refuses_a_commit_that_drops_a_spend_even_under_a_new_name(tmp_path):
    clone = Clone.create_with_session(tmp_path / "ours", build_session_toml({"epsilon": 9}, PLAN))
    dptui.spend(clone.path, "Counts")
    dptui.spend(clone.path, "job", epsilon=1)
    clone.commit()
    ci = clone.create_clone(tmp_path / "ci")
    ci.path.write_text(re.sub('.*"job".*\n', "", ci.path.read_text()))
    ci.git("mv", "s.toml", "new name.toml")
    ci.commit()
    renamed = ci.directory / "new name.toml"
    result = run_cli("verify", renamed, "--since", "origin/main")
    assert (result.status, '"job"' in result.out) == (1, True)
    assert "neither a file nor a git revision" in run_cli("verify", renamed, "--since", "nope").err
    assert run_cli("restore", renamed, "--since", "origin/main").status == 0
    assert get_file_counts(renamed) == [2, 3]
    run_cli("new", ci.directory / "other.toml", "--epsilon", 1)
    assert run_cli("verify", ci.directory / "other.toml", "--since", "HEAD").status == 0


@pytest.mark.parametrize("seed", range(3))
def test_random_buffers_checkouts_and_merges_preserve_spends(tmp_path, seed):
    """Each spend costs its own power of two, so that a total tells which are counted."""
    rng = random.Random(seed)
    clones = create_clone_pair(
        tmp_path, build_session_toml({"epsilon": 2**60}, PLAN), STYLES[seed % 3]
    )
    journaled = {clone: set() for clone in clones}
    buffers = [clones[0].path.read_text()]

    def in_file(clone):
        return set(
            map(int, re.findall(r'spend = "\w+", name = "job (\d+)"', clone.path.read_text()))
        )

    for number in range(30):
        clone, other = rng.sample(clones, 2)
        action = rng.choice(["spend"] * 3 + ["buffer", "checkout", "merge", "merge", "restore"])
        if action == "spend":
            journaled[clone] |= in_file(clone) | {number}
            dptui.spend(clone.path, f"job {number}", epsilon=2**number)
            assert in_file(clone) == journaled[clone]
            buffers.append(clone.path.read_text())
        elif action == "restore":
            journaled[clone] |= in_file(clone)
            assert run_cli("restore", clone.path).status == 0
        elif action == "buffer":
            clone.path.write_text(rng.choice(buffers[1:] or buffers))
        elif action == "checkout":
            revisions = clone.git("rev-list", "HEAD").split()
            clone.git("checkout", rng.choice(revisions), "--", "s.toml")
        else:
            for each in (clone, other):  # as CI would insist, neither side drops a spend
                journaled[each] |= in_file(each)
                run_cli("restore", each.path)
                run_cli("restore", each.path, "--since", "HEAD")
                journaled[each] |= in_file(each)
            both = in_file(clone) | in_file(other)
            clone.merge(other)
            assert in_file(clone) == both
        known = journaled[clone] | in_file(clone)
        assert dptui.status(clone.path)["epsilon_spent"] == sum(2**n for n in known)
        is_unverified = bool(known) and not has_journal(clone.path)
        assert run_cli("verify", clone.path).status == (known != in_file(clone) or is_unverified)


def test_both_branches_void_one_spend(tmp_path):
    ours = Clone.create_with_session(tmp_path / "ours", build_session_toml({"epsilon": 9}))
    for id in "ab":
        dptui.spend(ours.path, "job", epsilon=Fraction(1, 2), id=id)
    ours.commit()
    theirs = ours.create_clone(tmp_path / "theirs")
    for clone in (ours, theirs):
        dptui.void(clone.path, "a", reason="unsent")
    ours.merge(theirs)
    assert dptui.status(ours.path)["epsilon_spent"] == 0.5


def create_diverged_clone(tmp_path, main_text, trial_text, has_main_spent):
    """Return a clone on `main` whose journal is that of the branch `trial`, which spent ε 1/8."""
    clone = Clone.create_with_session(tmp_path / "ours", main_text)
    if has_main_spent:
        other = clone.create_clone(tmp_path / "other")
        dptui.spend(other.path, "earlier", epsilon=0.25)
        clone.merge(other)
    clone.git("checkout", "-b", "trial")
    clone.path.write_text(trial_text)
    dptui.spend(clone.path, "trial", epsilon=0.125)
    clone.commit()
    clone.git("checkout", "main")
    return clone


@pytest.mark.parametrize("has_main_spent", [False, True])
@pytest.mark.parametrize(("rule", "trial_cap"), [("basic", 10), ("rdp", 1.1)])
@pytest.mark.parametrize("per", [{"per": "year"}, {}])
def test_journal_of_another_branch_loosens_neither_cap_nor_period(
    tmp_path, per, rule, trial_cap, has_main_spent
):
    common = {"delta": 1e-6, "accounting": rule}
    main, trial = {"epsilon": 1, **common, **per}, {"epsilon": trial_cap, **common, "per": "day"}
    path = create_diverged_clone(
        tmp_path, build_session_toml(main), build_session_toml(trial), has_main_spent
    ).path
    assert run_cli("verify", path).status == 1
    assert run_cli("spend", path, "--name", "large", "--epsilon", 1.5).status == 1
    assert run_cli("spend", path, "--name", "small", "--epsilon", 0.125).status == 0
    assert run_cli("restore", path).status == 0
    assert tomllib.loads(path.read_text())["budget"] == main
    assert get_file_counts(path) == [2 + has_main_spent, 0]


def test_stricter_period_in_the_journal_holds(tmp_path):
    main, trial = (build_session_toml({"epsilon": 1, "per": per}) for per in ("month", "year"))
    path = create_diverged_clone(tmp_path, main, trial, False).path
    assert dptui.spend(path, "next", epsilon=0.125).budget.per == "year"


@pytest.mark.parametrize("has_main_spent", [False, True])
@pytest.mark.parametrize(
    ("main", "trial"),
    [
        (
            build_session_toml({"epsilon": 1}),
            build_session_toml({"epsilon": 10, "delta": 1e-6, "accounting": "zcdp"}),
        ),
        (
            build_session_toml({"epsilon": 1}),
            build_session_toml({"epsilon": 10, "delta": 1e-6, "accounting": "fixed-plan"}),
        ),
        (
            build_session_toml({"epsilon": 1}, adjacency="replace"),
            build_session_toml({"epsilon": 10}),
        ),
        (
            build_session_toml({"epsilon": 1, "per": "month"}),
            build_session_toml({"epsilon": 10, "per": "week"}),
        ),
    ],
    ids=["zcdp", "fixed-plan", "adjacency", "period"],
)
def test_incomparable_settings_block_writes_until_a_reason_is_recorded(
    tmp_path, main, trial, has_main_spent
):
    path = create_diverged_clone(tmp_path, main, trial, has_main_spent).path
    spend = ("spend", path, "--name", "small", "--epsilon", 0.125)
    for _ in range(2):
        assert (run_cli(*spend).status, run_cli("verify", path).status) == (2, 1)
        assert dptui.status(path)["epsilon_spent"] == 0.125 + 0.25 * has_main_spent
        assert run_cli("restore", path).status == 0
    assert run_cli("configure", path, "--reason", "The trial branch was abandoned").status == 0
    assert (run_cli(*spend).status, run_cli("verify", path).status) == (0, 0)
    assert tomllib.loads(main).items() <= tomllib.loads(path.read_text()).items()
    assert get_file_counts(path) == [2 + has_main_spent, 0]


def test_recorded_raise_does_not_override_a_cut_on_another_branch(tmp_path):
    ours = Clone.create_with_session(tmp_path / "ours", build_session_toml({"epsilon": 2}))
    dptui.spend(ours.path, "job", epsilon=0.25)
    ours.commit()
    theirs = ours.create_clone(tmp_path / "theirs")
    dptui.configure(theirs.path, epsilon=9, reason="Raised")
    theirs.commit()
    dptui.configure(ours.path, epsilon=1, reason="Cut")
    ours.commit()
    ours.git("fetch", theirs.directory, "HEAD")
    ours.git("checkout", "FETCH_HEAD")
    assert dptui.status(ours.path)["epsilon_budget"] == 1


def test_pulled_raise_with_a_reason_takes_effect(tmp_path):
    ours = Clone.create_with_session(tmp_path / "ours", build_session_toml({"epsilon": 2}))
    dptui.spend(ours.path, "job", epsilon=0.25)
    ours.commit()
    theirs = ours.create_clone(tmp_path / "theirs")
    dptui.configure(theirs.path, epsilon=9, reason="Raised")
    ours.merge(theirs)
    assert (dptui.status(ours.path)["epsilon_budget"], dptui.verify(ours.path).ok) == (9, True)


def drop_spend(path, name):
    path.write_text(re.sub(f'.*"{name}".*\n', "", path.read_text()))


@pytest.fixture
def spent_clone(tmp_path):
    clone = Clone.create_with_session(tmp_path / "ours", build_session_toml({"epsilon": 9}))
    for name in ("first", "second"):
        dptui.spend(clone.path, name, epsilon=1)
    clone.commit()
    return clone


def test_verify_follows_a_rename_that_git_does_not_track(spent_clone):
    renamed = spent_clone.path.rename(spent_clone.directory / "renamed.toml")
    assert dptui.verify(renamed, "HEAD")[:2] == ([], True)
    drop_spend(renamed, "second")
    assert [finding.name for finding in dptui.verify(renamed, "HEAD").findings] == ["second"]
    drop_spend(renamed, "first")
    result = run_cli("verify", renamed, "--since", "HEAD")
    assert (result.status, "deleted session s.toml" in result.err) == (2, True)


def test_verify_in_the_pre_commit_hook_of_a_linked_worktree(spent_clone, tmp_path):
    (spent_clone.directory / "budgets").mkdir()
    spent_clone.git("mv", "s.toml", "budgets")
    spent_clone.commit()
    worktree = Clone(tmp_path / "linked")
    spent_clone.git("worktree", "add", worktree.directory)
    hook = spent_clone.directory / ".git/hooks/pre-commit"
    python_path, output = f"PYTHONPATH={Path(dptui.__file__).parents[1]}", tmp_path / "output"
    command = ["env", python_path, sys.executable, "-m", "dptui", "verify", "budgets/s.toml"]
    hook.write_text(f"#!/bin/sh\n{shlex.join(command)} --since HEAD >{shlex.quote(str(output))}\n")
    hook.chmod(0o755)
    worktree.commit()
    assert "Verified" in output.read_text()
    revision = worktree.git("rev-parse", "HEAD")
    drop_spend(worktree.directory / "budgets/s.toml", "second")
    worktree.git("commit", "-am", "Drop a spend", may_fail=True)
    assert (worktree.git("rev-parse", "HEAD"), '"second"' in output.read_text()) == (revision, True)


def test_verify_fails_in_a_blobless_clone_that_cannot_fetch(spent_clone, tmp_path):
    drop_spend(spent_clone.path, "second")
    spent_clone.commit()
    spent_clone.git("config", "uploadpack.allowFilter", "true")
    spent_clone.git("clone", "--filter=blob:none", spent_clone.directory.as_uri(), tmp_path / "ci")
    spent_clone.directory.rename(tmp_path / "unreachable")
    result = run_cli("verify", tmp_path / "ci/s.toml", "--since", "HEAD~")
    assert (result.status, "nothing was compared" in result.err) == (2, True)

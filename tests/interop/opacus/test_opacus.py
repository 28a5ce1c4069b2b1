import itertools
import multiprocessing
import os
import re
import shutil
from fractions import Fraction

import pytest
import torch
from opacus import PrivacyEngine
from opacus.accountants import PRVAccountant, RDPAccountant
from opacus.data_loader import switch_generator
from opacus.distributed import DifferentiallyPrivateDistributedDataParallel
from opacus.utils.batch_memory_manager import wrap_data_loader
from torch.utils import data

import dptui
from dptui.adapters.opacus import guard
from dptui.values.errors import ConflictError
from tests.interop.printed import printed, run_manual
from tests.support import build_session_toml, write_session

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
torch.set_num_threads(1)

RDP_BUDGET = {"epsilon": 3, "delta": 1e-5, "accounting": "rdp", "order": 8}
LARGE_BUDGET = {"epsilon": 500, "delta": 1e-5, "accounting": "zcdp"}
FIXED_PLAN_BUDGET = {"epsilon": 9, "delta": 1e-5, "accounting": "fixed-plan"}
PLANNED_RUN = {
    "name": "model",
    "mechanism": "dp-sgd",
    "batches": "poisson",
    "noise_multiplier": 1.5,
}
PLANNED_RUN |= {"sampling_rate": 0.05, "steps": 50}


def make_dataset(record_count=400):
    labels = torch.zeros(record_count, dtype=torch.long)
    return data.TensorDataset(torch.randn(record_count, 2), labels)


def make_loader(dataset, **options):
    return data.DataLoader(dataset, **{"batch_size": 20} | options)


class TrainingRun:
    def __init__(
        self,
        engine,
        record_count=400,
        loader_options=None,
        wrap_model=lambda model: model,
        **options,
    ):
        loader = options.pop("loader", None) or make_loader(
            make_dataset(record_count), **loader_options or {}
        )
        model = wrap_model(torch.nn.Linear(2, 2))
        noise = {} if "target_epsilon" in options else {"noise_multiplier": 1.5}
        make_private = engine.make_private if noise else engine.make_private_with_epsilon
        self.model, self.optimizer, *criterion, self.loader = make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
            data_loader=loader,
            max_grad_norm=1.0,
            **noise | options,
        )
        self.engine, self.criterion = engine, [*criterion, torch.nn.CrossEntropyLoss()][0]

    def train(self, steps):
        batches = (batch for _ in itertools.count() for batch in self.loader)
        for inputs, labels in itertools.islice(batches, steps):
            self.optimizer.zero_grad()
            self.criterion(self.model(inputs), labels).backward()
            self.optimizer.step()

    def run_backward(self, batch):
        self.criterion(self.model(batch[0]), batch[1]).backward()

    def accumulate(self, batches, batch_count, use_skip_signal=False):
        """Take one noisy step for every `batch_count` batches, and leave the rest accumulated."""
        for index, batch in enumerate(batches, 1):
            self.run_backward(batch)
            if use_skip_signal:
                self.optimizer.signal_skip_step(do_skip=bool(index % batch_count))
            if use_skip_signal or not index % batch_count:
                self.optimizer.step()
                self.optimizer.zero_grad()

    def train_until_over_budget(self):
        with pytest.raises(dptui.OverBudgetError):
            self.train(5000)
        return self.steps

    @property
    def steps(self):
        return sum(steps for *_, steps in self.engine.accountant.history)


def create_guarded_engine(path, **keys):
    return guard(PrivacyEngine(), path, "model", **keys)


def list_spent_values(path, key="steps"):
    return [row.terms.values()[key] for row in dptui.load(path).releases if row.status == "spent"]


def start_process(target, *arguments):
    process = multiprocessing.get_context("fork").Process(
        target=target, args=arguments, daemon=True
    )
    process.start()
    return process


def test_training_stops_at_last_step_within_budget(tmp_path):
    run = TrainingRun(
        create_guarded_engine(write_session(tmp_path, build_session_toml(RDP_BUDGET)))
    )
    steps, reference = run.train_until_over_budget(), RDPAccountant()
    for extra_steps, fits in ((0, True), (1, False)):
        reference.history = [(1.5, 0.05, steps + extra_steps)]
        assert (reference.get_epsilon(1e-5, alphas=[8]) <= 3) == fits
    weights = [weight.clone() for weight in run.model.parameters()]
    assert (
        run.train_until_over_budget() == steps == sum(list_spent_values(tmp_path / "session.toml"))
    )
    assert all(map(torch.equal, weights, run.model.parameters(), strict=True))


@pytest.mark.parametrize("options", [{}, {"grad_sample_mode": "ghost"}])
def test_epoch_is_charged_before_first_step(tmp_path, options):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(create_guarded_engine(path), **options)
    spent_totals = []
    run.optimizer.attach_step_hook(lambda _: spent_totals.append(sum(list_spent_values(path))))
    run.train(21)
    assert spent_totals == [20] * 20 + [40]


@pytest.mark.parametrize(
    "session",
    [
        build_session_toml(RDP_BUDGET),
        build_session_toml(FIXED_PLAN_BUDGET, PLANNED_RUN),
        build_session_toml(FIXED_PLAN_BUDGET, PLANNED_RUN | {"id": "a"}),
    ],
    ids=range(3),
)
def test_killed_and_resumed_run_gets_same_total_steps(tmp_path, session):
    total_steps = TrainingRun(
        create_guarded_engine(write_session(tmp_path, session, "other.toml"))
    ).train_until_over_budget()
    path, checkpoint = write_session(tmp_path, session), tmp_path / "checkpoint"

    def train_and_crash():
        run = TrainingRun(create_guarded_engine(path))
        run.train(25)
        run.engine.save_checkpoint(path=checkpoint, module=run.model)
        run.train(7)
        os.kill(os.getpid(), 9)

    start_process(train_and_crash).join()
    resumed_run = TrainingRun(create_guarded_engine(path))
    resumed_run.engine.load_checkpoint(path=checkpoint, module=resumed_run.model)
    assert resumed_run.train_until_over_budget() == total_steps - 7
    assert sum(list_spent_values(path)) == total_steps


def test_spend_is_not_reused_for_other_data_or_without_counter(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    for spend_count, (records, keys) in enumerate([(400, {}), (399, {}), (400, {"tags": "a"})], 1):
        TrainingRun(create_guarded_engine(path, **keys), records).train(1)
        assert len(list_spent_values(path)) == spend_count
    shutil.rmtree(tmp_path / "session.toml.steps")
    TrainingRun(create_guarded_engine(path)).train(1)
    assert len(list_spent_values(path)) == 4


@pytest.mark.parametrize(
    "options", [{"noise_multiplier": 1.4}, {"loader_options": {"batch_size": 22}}]
)
def test_plan_does_not_cover_lower_noise_or_higher_rate(tmp_path, options):
    path = write_session(tmp_path, build_session_toml(FIXED_PLAN_BUDGET, PLANNED_RUN))
    assert TrainingRun(create_guarded_engine(path), **options).train_until_over_budget() == 0


def test_recorded_rate_matches_opacus_sample_rate(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(create_guarded_engine(path), 1879, {"drop_last": True})
    run.train(1)
    assert list_spent_values(path, "sampling_rate") == [Fraction(1, 93)]
    assert run.loader.batch_sampler.sample_rate == 1 / 93


def test_noise_schedule_is_charged_at_each_level(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(create_guarded_engine(path))
    for noise in (4, 3, 2.5, 2):
        run.optimizer.noise_multiplier = noise
        run.train(3)
    assert (list_spent_values(path, "noise_multiplier"), list_spent_values(path)) == (
        [4, 3, 2.5, 2],
        [20, 3, 3, 3],
    )


def test_physical_batches_count_as_one_logical_step(tmp_path):
    path = write_session(tmp_path, build_session_toml(FIXED_PLAN_BUDGET, PLANNED_RUN))
    run = TrainingRun(create_guarded_engine(path))
    run.loader = wrap_data_loader(data_loader=run.loader, max_batch_size=8, optimizer=run.optimizer)
    assert run.train_until_over_budget() == 50


def test_opacus_calibrated_run_is_one_spend_under_basic_composition(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 2, "delta": 1e-5}))
    options = {"target_epsilon": 2, "target_delta": 1e-5, "epochs": 3}
    assert (
        TrainingRun(
            create_guarded_engine(path, epochs=3, delta=1e-5), **options
        ).train_until_over_budget()
        == 60
    )
    assert 1.97 < dptui.status(dptui.load(path))["epsilon_spent"] <= 2


def test_partial_shuffled_epoch_is_charged_in_full(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(
        create_guarded_engine(path), loader_options={"shuffle": True}, poisson_sampling=False
    )
    for steps in (2, 2, 21):
        run.train(steps)
    assert (sum(list_spent_values(path, "epochs")), set(list_spent_values(path, "batches"))) == (
        4,
        {"shuffled"},
    )


def test_distributed_workers_are_charged_once(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))

    def run_worker(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        rendezvous_uri = (tmp_path / "meeting").as_uri()
        torch.distributed.init_process_group("gloo", rendezvous_uri, rank=rank, world_size=2)
        TrainingRun(
            create_guarded_engine(path), wrap_model=DifferentiallyPrivateDistributedDataParallel
        ).train(15)

    workers = [start_process(run_worker, rank) for rank in range(2)]
    for worker in workers:
        worker.join(120)
    assert ([worker.exitcode for worker in workers], list_spent_values(path)) == ([0, 0], [20])


def test_guard_rejects_unsupported_configuration(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    with pytest.raises(dptui.InputError, match="before make_private"):
        guard(TrainingRun(PrivacyEngine()).engine, path, "model")
    with pytest.raises(dptui.InputError, match="noise_multiplier: is set by the guard"):
        create_guarded_engine(path, noise_multiplier=9)
    weighted_options = {"sampler": data.WeightedRandomSampler([1] * 400, 400)}
    with pytest.raises(dptui.InputError, match="WeightedRandomSampler"):
        TrainingRun(
            create_guarded_engine(path), loader_options=weighted_options, poisson_sampling=False
        )


@pytest.mark.parametrize(("record_count", "batch_size"), [(1000, 50), (1000, 256), (930, 10)])
def test_opacus_matches_calibrated_rate_and_cost(record_count, batch_size):
    output = printed(
        f"dp-sgd --epsilon 3 --delta 1e-5 --batch-size {batch_size} --records {record_count} "
        "--epochs 4 --batches poisson"
    )
    loader_options, options = (
        eval(f"dict({output.calls(x)[0][1]})") for x in ("PyTorch", "Opacus")
    )
    pattern = r"samples at 1/(\d+) and takes (\d+) steps an epoch. Stop after step (\d+)"
    batches, steps_per_epoch, steps = map(
        int, re.search(pattern, " ".join(output.text.split())).groups()
    )
    run = TrainingRun(PrivacyEngine(), record_count, loader_options, **options)
    assert (run.loader.sample_rate, len(run.loader)) == (1 / batches, steps_per_epoch)
    run.train(steps)
    # Opacus's accountant has an ε error of 0.01, and derives the rate from the steps per epoch.
    assert 2.9 <= run.engine.get_epsilon(1e-5) <= (3.015 if batches == steps_per_epoch else 3.05)


def test_printed_shuffled_loader_passes_the_guard_at_the_calibrated_cost(tmp_path):
    result = printed(
        "dp-sgd --epsilon 3 --delta 1e-5 --batch-size 20 --records 400 --epochs 2 "
        "--batches shuffled"
    )
    loader_options, options = (
        eval(f"dict({result.calls(x)[0][1]})") for x in ("PyTorch", "Opacus")
    )
    assert loader_options["shuffle"] is True
    path = write_session(tmp_path, build_session_toml({"epsilon": 3, "delta": 1e-5}))
    run = TrainingRun(
        create_guarded_engine(path, epochs=2, delta=1e-5), 400, loader_options, **options
    )
    assert run.train_until_over_budget() == 40


@pytest.mark.parametrize(
    ("adjacency", "keys", "is_accepted"),
    [
        ("add-remove", {}, False),
        ("replace", {"part": "site/a"}, False),
        ("replace", {}, True),
        ("zero-out", {}, True),
    ],
)
def test_fixed_order_needs_records_to_keep_their_index(tmp_path, adjacency, keys, is_accepted):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET, adjacency=adjacency))
    if is_accepted:
        TrainingRun(create_guarded_engine(path, **keys), poisson_sampling=False).train(21)
        assert list_spent_values(path, "epochs") == [1, 1]
    else:
        with pytest.raises(dptui.InputError, match=r"SequentialSampler.*shuffle=True"):
            TrainingRun(create_guarded_engine(path, **keys), poisson_sampling=False)


RECORDS = make_dataset()
DUPLICATE_INDICES = [*range(400), 7]


class RepeatingBatchSampler(data.BatchSampler):
    def __iter__(self):
        return (batch * 2 for batch in super().__iter__())


@pytest.mark.parametrize(
    ("loader", "is_poisson"),
    [
        (make_loader(RECORDS, sampler=data.SubsetRandomSampler(DUPLICATE_INDICES)), False),
        (
            make_loader(RECORDS, sampler=data.SubsetRandomSampler(torch.tensor(DUPLICATE_INDICES))),
            False,
        ),
        (make_loader(RECORDS, sampler=data.SubsetRandomSampler([399, -1])), False),
        (make_loader(RECORDS, sampler=data.RandomSampler(range(100), num_samples=400)), False),
        (make_loader(RECORDS, sampler=data.RandomSampler(RECORDS, replacement=True)), False),
        (make_loader(data.Subset(RECORDS, DUPLICATE_INDICES), shuffle=True), False),
        (make_loader(data.Subset(RECORDS, DUPLICATE_INDICES)), True),
        (make_loader(RECORDS + data.Subset(RECORDS, [3])), True),
        (
            data.DataLoader(
                RECORDS, batch_sampler=RepeatingBatchSampler(data.RandomSampler(RECORDS), 20, False)
            ),
            False,
        ),
    ],
)
def test_loader_that_repeats_a_record_is_rejected(tmp_path, loader, is_poisson):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    with pytest.raises(dptui.InputError, match=r"record (twice|2 times)"):
        TrainingRun(create_guarded_engine(path), loader=loader, poisson_sampling=is_poisson)


def test_poisson_run_with_a_subset_sampler_is_rejected(tmp_path):
    loader = make_loader(RECORDS, sampler=data.SubsetRandomSampler(range(100)))
    with pytest.raises(dptui.InputError, match="reads the whole dataset"):
        TrainingRun(
            create_guarded_engine(write_session(tmp_path, build_session_toml(LARGE_BUDGET))),
            loader=loader,
        )


def test_distinct_or_declared_repeated_indices_are_accepted(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    dataset = data.ConcatDataset([*data.random_split(RECORDS, [100, 300]), make_dataset()])
    loader = make_loader(dataset, sampler=data.SubsetRandomSampler(range(700)))
    TrainingRun(create_guarded_engine(path), loader=loader, poisson_sampling=False).train(1)
    TrainingRun(
        create_guarded_engine(path, appearances=2), loader=make_loader(RECORDS + RECORDS)
    ).train(1)
    assert [row.terms.appearances for row in dptui.load(path).releases] == [None, 2]


def test_runs_sharing_shuffled_loader_are_charged_separately(tmp_path):
    paths = [
        write_session(tmp_path, build_session_toml(LARGE_BUDGET), name)
        for name in ("a.toml", "b.toml")
    ]
    loader = make_loader(RECORDS, shuffle=True)
    runs = [
        TrainingRun(create_guarded_engine(path), loader=loader, poisson_sampling=False)
        for path in paths
    ]
    for index in (0, 1, 0, 0, 1):
        runs[index].train(2)
    assert [sum(list_spent_values(path, "epochs")) for path in paths] == [3, 2]
    generator = torch.Generator()
    switch_generator(data_loader=loader, generator=generator)  # as `secure_mode` does
    assert loader.sampler.generator is generator


@pytest.mark.parametrize(
    ("use_skip_signal", "mode"), [(False, "hooks"), (True, "hooks"), (True, "ghost")]
)
def test_accumulated_poisson_batches_cost_at_least_the_multiplied_rate(
    tmp_path, use_skip_signal, mode
):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(create_guarded_engine(path), grad_sample_mode=mode)
    run.model.allow_grad_accumulation()
    for _ in range(2):
        run.accumulate(run.loader, 4, use_skip_signal)
    assert (run.steps, list_spent_values(path), list_spent_values(path, "appearances")) == (
        10,
        [5, 5],
        [4, 4],
    )
    reference = PRVAccountant()
    reference.history = [(1.5, 4 * 0.05, 10)]
    assert dptui.tight_epsilon(dptui.load(path)) >= reference.get_epsilon(1e-5)


def test_single_batch_spend_does_not_cover_accumulated_steps(tmp_path):
    run = TrainingRun(
        create_guarded_engine(
            write_session(tmp_path, build_session_toml(FIXED_PLAN_BUDGET, PLANNED_RUN))
        )
    )
    run.model.allow_grad_accumulation()
    run.train(1)
    run.optimizer.zero_grad()
    with pytest.raises(dptui.OverBudgetError, match="accumulate 2 batches"):
        run.accumulate(run.loader, 2)
    assert run.steps == 1


@pytest.mark.parametrize("use_skip_signal", [False, True])
def test_shuffled_accumulation_is_rejected_only_across_epochs(tmp_path, use_skip_signal):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(
        create_guarded_engine(path), loader_options={"shuffle": True}, poisson_sampling=False
    )
    for batch_count in (4, 20, 3):  # the last leaves 2 batches accumulated
        run.accumulate(run.loader, batch_count, use_skip_signal)
    assert (run.steps, sum(list_spent_values(path, "epochs"))) == (5 + 1 + 6, 3)
    with pytest.raises(dptui.InputError, match="more than one epoch"):
        run.accumulate(run.loader, 3, use_skip_signal)
    assert run.steps == 12


def test_gradients_cleared_at_the_start_of_an_epoch_do_not_span_epochs(tmp_path):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(
        create_guarded_engine(path), loader_options={"shuffle": True}, poisson_sampling=False
    )
    run.accumulate(run.loader, 3)
    batches = iter(run.loader)
    first_batch = next(batches)
    run.optimizer.zero_grad()
    run.accumulate(itertools.chain([first_batch], batches), 3)
    assert (run.steps, sum(list_spent_values(path, "epochs"))) == (12, 2)


@pytest.mark.parametrize("worker_count", [0, 1])
def test_split_shuffled_batches_cost_one_epoch_per_pass(tmp_path, worker_count):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    context = "fork" if worker_count else None
    loader_options = {
        "shuffle": True,
        "num_workers": worker_count,
        "multiprocessing_context": context,
    }
    run = TrainingRun(
        create_guarded_engine(path), loader_options=loader_options, poisson_sampling=False
    )
    run.loader = wrap_data_loader(data_loader=run.loader, max_batch_size=5, optimizer=run.optimizer)
    run.train(160)
    assert (run.steps, sum(list_spent_values(path, "epochs"))) == (40, 2)


@pytest.mark.parametrize(
    "options", [{}, {"poisson_sampling": False, "loader_options": {"shuffle": True}}]
)
@pytest.mark.parametrize("step_count", [3, 20, 25])
def test_voiding_a_used_spend_stops_the_run(tmp_path, options, step_count):
    path = write_session(tmp_path, build_session_toml(LARGE_BUDGET))
    run = TrainingRun(create_guarded_engine(path), **options)
    run.train(step_count)
    dptui.void(path, dptui.load(path).releases[0].id, reason="abandoned")
    for _ in range(2):
        with pytest.raises(ConflictError, match="was voided"):
            run.train(1)
    assert run.steps == step_count


def test_checkpoint_of_a_voided_run_is_rejected_but_a_new_run_is_not(tmp_path):
    path, checkpoint = (
        write_session(tmp_path, build_session_toml(LARGE_BUDGET)),
        tmp_path / "checkpoint",
    )
    run, resumed_run, new_run = (TrainingRun(create_guarded_engine(path)) for _ in range(3))
    run.train(3)
    run.engine.save_checkpoint(path=checkpoint, module=run.model)
    dptui.void(path, name="model", reason="abandoned")
    resumed_run.engine.load_checkpoint(path=checkpoint, module=resumed_run.model)
    with pytest.raises(ConflictError, match="was voided"):
        resumed_run.train(1)
    new_run.train(21)
    assert list_spent_values(path) == [20, 20]


def test_restored_steps_directory_grants_no_extra_steps(tmp_path):
    path, directory = (
        write_session(tmp_path, build_session_toml(FIXED_PLAN_BUDGET, PLANNED_RUN)),
        tmp_path / "session.toml.steps",
    )
    run = TrainingRun(create_guarded_engine(path))
    run.train(5)
    shutil.copytree(directory, tmp_path / "backup")
    assert run.train_until_over_budget() == 50
    shutil.copytree(tmp_path / "backup", directory, dirs_exist_ok=True)
    assert TrainingRun(create_guarded_engine(path)).train_until_over_budget() == 0


def test_documentation_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert dptui.status(run_manual("Opacus"))["epsilon_spent"] > 0

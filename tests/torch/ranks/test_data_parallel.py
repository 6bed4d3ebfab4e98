import time

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch_cases import (
    OPTIMIZERS,
    Skip,
    assert_replicas_equal,
    assert_same_weights,
    batch,
    build,
    on,
    share,
    step,
    train_alone,
)

import mpips
from mpips._transport import limits
from mpips.errors import CheckpointError, InputError
from mpips.torch import (
    AllReduce,
    Averaging,
    DataParallel,
    ParameterServer,
    load_state_dict,
)
from mpips.torch.parallel import _buckets

pytestmark = pytest.mark.mpi(min_size=3)
SYNCHRONOUS = [AllReduce(), AllReduce("ring"), ParameterServer(mpips.BSP())]
EXACT = [*SYNCHRONOUS, Averaging(1)]
FREE = [mpips.ASP(), mpips.SSP(1), mpips.BSP(1), mpips.SoftSync(2)]
EVERY = [*EXACT, Averaging(3), *map(ParameterServer, FREE)]


@pytest.fixture(autouse=True)
def many_buckets(monkeypatch):
    monkeypatch.setattr(_buckets, "_BUCKET_BYTES", 500)


def wrap(ps, model, strategy, optimizer="sgd"):
    return DataParallel(ps, model, OPTIMIZERS[optimizer](model.parameters()), strategy=strategy)


def check_against_one_process(ps, strategy, optimizer, kind=Skip, steps=20):
    model, reference = build(kind, seed=ps.rank), build(kind)
    batches = [batch(i, rows=12 if i % 7 else 19) for i in range(steps)]
    trainer, start = wrap(ps, model, strategy, optimizer), ps.step
    for each in batches:
        step(trainer, *share(ps, *each))
    train_alone(reference, optimizer, batches)
    assert_same_weights(model, reference)
    assert ps.step == start + steps


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("strategy", EXACT, ids=repr)
def test_matches_one_process(strategy, workers):
    def work(ps):
        for optimizer in OPTIMIZERS if strategy in SYNCHRONOUS else ["sgd"]:
            check_against_one_process(ps, strategy, optimizer)

    on(workers, work)


def test_tiny_messages_change_nothing(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 72)
    on(3, lambda ps: [check_against_one_process(ps, each, "sgd", steps=4) for each in EXACT])


@pytest.mark.parametrize("algorithm", ["mpi", "ring"])
def test_replicas_are_bit_equal_after_a_thousand_steps(algorithm):
    def work(ps):
        model = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
        trainer = wrap(ps, model, AllReduce(algorithm), "momentum")
        for x, y in torch.randn(1000, 2, 2 + ps.rank, 4):
            step(trainer, x, y[:, :2])
        assert_replicas_equal(ps, model)

    on(3, work)


def test_buckets_leave_during_backward_and_later_changes_still_count():
    def work(ps):
        model, reference = build(Skip), build(Skip)
        trainer, optimizer = wrap(ps, model, AllReduce()), OPTIMIZERS["sgd"](reference.parameters())
        changes = {
            "scaled": lambda m, x, y: m.last.weight.grad.mul_(0.5),
            "scaled unseen": lambda m, x, y: m.last.weight.grad.data.mul_(0.5),
            "accumulated": lambda m, x, y: mse_loss(m(x), -y).backward(),
        }
        for change in changes.values():
            trainer._synchronizer._rest = 0
            for i in range(4):
                for each, rows in (model, share(ps, *batch(i))), (reference, batch(i)):
                    mse_loss(each(rows[0]), rows[1]).backward()
                    if i == 3:
                        assert trainer._synchronizer._sent > 0
                        change(each, *rows)
                trainer.step(len(share(ps, *batch(i))[0]))
                optimizer.step()
                optimizer.zero_grad()
        assert_same_weights(model, reference)
        # A backward pass that no step follows must not leave the others waiting.
        trainer._synchronizer._rest = 0
        if ps.rank == 1:
            model(batch(0)[0]).sum().backward()

    on(3, work)


class Choosy(nn.Module):
    """Each row uses one expert; one expert and one parameter are never used."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(4, 2) for _ in range(6))
        self.frozen = nn.Parameter(torch.rand(2), requires_grad=False)

    def forward(self, x):
        picks = (x[:, 0].abs() * 2).long().clamp(max=4)
        return (
            torch.stack([self.experts[i](row) for i, row in zip(picks, x, strict=True)])
            + self.frozen
        )


@pytest.mark.parametrize("strategy", EXACT, ids=repr)
def test_unused_parameters(strategy):
    optimizer = "sgd" if strategy == Averaging(1) else "momentum"
    on(3, lambda ps: check_against_one_process(ps, strategy, optimizer, Choosy, steps=10))


@pytest.mark.parametrize("strategy", EVERY, ids=repr)
def test_buffers_end_equal_and_constants_untouched(strategy):
    def work(ps):
        model = nn.Sequential(nn.BatchNorm1d(4, momentum=1), nn.Linear(4, 2)).double()
        model.register_buffer("mask", torch.tensor([-torch.inf, 0.1 + ps.rank]))
        trainer = wrap(ps, model, strategy)
        for rows in trainer.batches([share(ps, *batch(0, rows=27))] * 2):
            step(trainer, *rows)
        assert_replicas_equal(ps, model)
        torch.testing.assert_close(model[0].running_mean, batch(0, rows=27)[0].mean(dim=0))
        assert model[0].num_batches_tracked == 2
        assert torch.equal(model.mask, torch.tensor([-torch.inf, 0.1]))

    on(3, work)


@pytest.mark.parametrize("strategy", EVERY, ids=repr)
def test_workers_with_no_one_and_seven_batches(strategy):
    def batches_of(rank):
        return [batch(10 * rank + i, rows=3 + rank) for i in range([0, 1, 7][rank])]

    def ending_in_a_barrier(ps):
        yield from batches_of(ps.rank)
        ps.barrier()

    def work(ps):
        model, reference = build(Skip), build(Skip)
        trainer = wrap(ps, model, strategy)
        for epoch in batches_of(ps.rank), ending_in_a_barrier(ps), []:
            for rows in trainer.batches(epoch):
                step(trainer, *rows)
            assert_replicas_equal(ps, model)
        assert ps.step == 14
        assert not torch.equal(model.scale, reference.scale)
        if strategy in EXACT:
            joined = [map(torch.cat, zip(batches_of(1)[0], batches_of(2)[0], strict=True))]
            train_alone(reference, "sgd", [tuple(*joined), *batches_of(2)[1:]] * 2)
            assert_same_weights(model, reference)

    on(3, work)


@pytest.mark.parametrize("strategy", EVERY, ids=repr)
def test_each_row_of_a_dataset_counts_once(strategy, mpi_tmp_path):
    def work(ps):
        path = mpi_tmp_path / "rows.svm"
        if ps.rank == 0:
            path.write_text("".join(f"1 {row}:1\n" for row in range(41)))
        ps.barrier()
        rows = ps.dataset("rows", path, batch_size=4)
        model = nn.Embedding(41, 1, _weight=torch.zeros(41, 1).double())
        trainer, seen = wrap(ps, model, strategy), torch.zeros(41)
        for epoch in range(2):
            for keys in trainer.batches(each.keys.astype(int) for each in rows.epoch(epoch)):
                model(torch.from_numpy(keys)).mean().backward()
                trainer.step(len(keys))
                seen[keys] += 1
        assert (ps.allreduce(seen.numpy()) == 2).all()
        assert (model.weight < 0).all()
        assert_replicas_equal(ps, model)

    on(3, work)


def test_idle_workers_follow_two_models_and_their_schedules():
    def work(ps):
        models = [build(Skip), build(Skip)]
        optimizers = [OPTIMIZERS["adam"](model.parameters()) for model in models]
        schedules = [torch.optim.lr_scheduler.ExponentialLR(each, 0.8) for each in optimizers]
        strategies = [AllReduce(), ParameterServer(mpips.BSP())]
        trainers = list(map(DataParallel, [ps, ps], models, optimizers, strategies))
        for i in trainers[0].batches(range([1, 5, 3][ps.rank])):
            for trainer, schedule in zip(trainers, schedules, strict=True):
                step(trainer, *batch(i))
                schedule.step()
        assert_replicas_equal(ps, models[0])
        assert_same_weights(*models)

    on(3, work)


def test_averaging_waits_for_its_period():
    def work(ps):
        model, alone = build(Skip), [build(Skip) for _ in range(2)]
        trainer = wrap(ps, model, Averaging(3))
        batches = [[batch(3 * rank + i, rows=2 + 4 * rank) for i in range(3)] for rank in range(2)]
        for rows in batches[ps.rank]:
            step(trainer, *rows)
        for each, own in zip(alone, batches, strict=True):
            train_alone(each, "sgd", own)
        light, heavy = (each.state_dict() for each in alone)
        assert_same_weights(model, {name: (light[name] + 3 * heavy[name]) / 4 for name in light})

    on(2, work)


def test_asynchronous_workers_do_not_wait_for_a_straggler():
    def work(ps):
        trainer = wrap(ps, build(Skip), ParameterServer(mpips.ASP()))
        done = ps.table("done")
        while ps.rank == 0 and not done.pull([0]).item():
            time.sleep(0.01)
        for i in range(5):
            step(trainer, *batch(i))
        done.push([0], [1])

    on(2, work)


def resumable(strategy, optimizer, steps, kind=Skip, rows=share):
    def work(ps):
        model = build(kind, seed=ps.step)
        trainer = wrap(ps, model, strategy, optimizer)
        for i in range(ps.step, ps.step + steps):
            step(trainer, *rows(ps, *batch(i, rows=20)))

    return work


@pytest.mark.parametrize("optimizer", ["momentum", "adagrad", "adam"])
@pytest.mark.parametrize("strategy", [*SYNCHRONOUS, Averaging(3)], ids=repr)
def test_resuming_is_continuing(strategy, optimizer, mpi_tmp_path):
    def kind():
        return nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.2), Skip())

    for folder, steps in ("whole", 20), ("halves", 10), ("halves", 10):
        on(3, resumable(strategy, optimizer, steps, kind), checkpoint_dir=mpi_tmp_path / folder)
    assert_same_weights(*(load_state_dict(mpi_tmp_path / each) for each in ("whole", "halves")), 0)


@pytest.mark.parametrize("strategy", EXACT, ids=repr)
def test_resumes_on_other_worker_counts(strategy, mpi_tmp_path):
    optimizer = "sgd" if strategy == Averaging(1) else "adam"
    for workers in 2, 3, 1, 2:
        on(workers, resumable(strategy, optimizer, 5), checkpoint_dir=mpi_tmp_path)
    reference = build(Skip)
    train_alone(reference, optimizer, (batch(i, rows=20) for i in range(20)))
    assert_same_weights(load_state_dict(mpi_tmp_path), reference, 1e-12)


@pytest.mark.parametrize("strategy", [Averaging(9), ParameterServer(mpips.ASP())], ids=repr)
def test_replicas_saved_apart_resume_as_one(strategy, mpi_tmp_path):
    def work(ps):
        model = build(Skip, seed=5)
        wrap(ps, model, strategy)
        assert_same_weights(model, load_state_dict(mpi_tmp_path), 0)

    on(3, resumable(strategy, "sgd", 1), checkpoint_dir=mpi_tmp_path)
    on(2, work, checkpoint_dir=mpi_tmp_path)
    if isinstance(strategy, Averaging):
        reference = build(Skip)
        train_alone(reference, "sgd", [batch(0, rows=20)])
        assert_same_weights(load_state_dict(mpi_tmp_path), reference)


def test_half_precision_sparse_and_strided_parameters():
    def work(ps):
        for strategy in EXACT:
            model = nn.ModuleList([nn.Embedding(5, 2, sparse=True), nn.Conv2d(2, 2, 2)])
            model[1].to(torch.bfloat16, memory_format=torch.channels_last)
            trainer = wrap(ps, model, strategy)
            before = [parameter.clone() for parameter in model.parameters()]
            images = model[0](torch.tensor([0, 1, 2, ps.rank])).reshape(1, 2, 2, 2)
            model[1](images.bfloat16()).sum().backward()
            trainer.step(1)
            assert not any(map(torch.equal, before, model.parameters()))
            assert_replicas_equal(ps, nn.ParameterList(p.contiguous() for p in model.parameters()))

    on(2, work)


def test_refusals_name_their_cause(mpi_tmp_path):
    def work(ps):
        model = build(Skip)
        with pytest.raises(TypeError, match=r"pass AllReduce\(\)"):
            wrap(ps, model, "ring")
        with pytest.raises(ValueError, match="differs from rank"):
            wrap(ps, nn.Linear(2, 2 + ps.rank), AllReduce())
        with pytest.raises(InputError, match="cannot run SGD with nesterov"):
            optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, nesterov=True)
            DataParallel(ps, model, optimizer, ParameterServer())
        with pytest.raises(InputError, match="parameters that the model has not"):
            DataParallel(ps, model.first, OPTIMIZERS["sgd"](model.parameters()))
        trainer = wrap(ps, model, AllReduce())
        with pytest.raises(ValueError, match="gradient of scale holds NaN"):
            step(trainer, batch(0)[0], torch.full((12, 2), torch.nan).double())

    def resume_changed(ps):
        for model, strategy, optimizer, cause in [
            (build(Skip), AllReduce(), "adam", "optimizer is Adam, but SGD was saved"),
            (build(Choosy), AllReduce(), "sgd", "the model has frozen, but the checkpoint has not"),
            (build(Skip), ParameterServer(), "sgd", "on the servers"),
        ]:
            with pytest.raises(CheckpointError, match=cause):
                wrap(ps, model, strategy, optimizer)
            assert not ps.state

    on(2, work)
    on(2, resumable(AllReduce(), "sgd", 1), checkpoint_dir=mpi_tmp_path)
    on(2, resume_changed, checkpoint_dir=mpi_tmp_path)


def test_a_worker_that_returns_early_is_named_and_not_waited_for():
    def work(ps):
        trainer = wrap(ps, build(Skip), AllReduce())
        step(trainer, *batch(0))
        if ps.rank != 1:
            ps.barrier()
            with pytest.raises(InputError, match="worker 1 returned while others still step"):
                step(trainer, *batch(1))

    on(3, work)

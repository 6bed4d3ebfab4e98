"""What is done to a model or an optimizer after it is wrapped."""

import copy
import pickle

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
from mpips.errors import InputError
from mpips.torch import (
    AllReduce,
    Averaging,
    DataParallel,
    Embedding,
    ParameterServer,
    Pipeline,
    load_state_dict,
)
from mpips.torch._watching import hooks_of
from mpips.torch.parallel import _buckets

pytestmark = pytest.mark.mpi(min_size=3)
LOCK_STEP = [AllReduce(), Averaging(3), ParameterServer()]
FREE = [ParameterServer(mpips.ASP()), ParameterServer(mpips.SSP(1))]


def wrapped(ps, strategy, optimizer="sgd", kind=Skip, **options):
    model = build(kind)
    optimizer = OPTIMIZERS[optimizer](model.parameters())
    return model, optimizer, DataParallel(ps, model, optimizer, strategy, **options)


def test_weights_loaded_on_all_workers_or_on_one_are_kept():
    def work(ps):
        for strategy in LOCK_STEP + FREE:
            model, _, trainer = wrapped(ps, strategy)
            for seed, loads in enumerate([True, ps.rank == 1], start=1):
                step(trainer, *share(ps, *batch(0)))
                ps.allreduce(0)
                if loads:
                    model.load_state_dict(build(Skip, seed).state_dict())
                trainer.synchronize()
                assert_same_weights(model, build(Skip, seed), 0)
                trainer.step(0)
                trainer.synchronize()
                assert_same_weights(model, build(Skip, seed), 0)

    on(2, work)


def test_weights_that_differ_are_refused_until_they_are_synchronized():
    def work(ps):
        for strategy in LOCK_STEP:
            model, _, trainer = wrapped(ps, strategy)
            model.last.weight.data.fill_(ps.rank)
            with pytest.raises(InputError, match=r"last\.weight was changed.*synchronize\(\)"):
                step(trainer, *batch(0))
            trainer.synchronize()
            assert not model.last.weight.any()
            step(trainer, *batch(0))

        # One element escapes the samples, but not the comparison in synchronize.
        model, _, trainer = wrapped(ps, AllReduce())
        model.first.weight.data[1, 1] = ps.rank
        with pytest.raises(InputError, match=r"first\.weight was changed.*not through \.data"):
            trainer.synchronize()
        if ps.rank == 1:
            model.first.weight.detach()[1, 1] = 7
        trainer.synchronize()
        assert model.first.weight[1, 1] == 7
        assert_replicas_equal(ps, model)

    on(2, work)


def test_one_worker_may_score_other_weights_and_load_buffers():
    def work(ps):
        for strategy in LOCK_STEP:
            model, _, trainer = wrapped(ps, strategy, kind=lambda: nn.BatchNorm1d(2))
            step(trainer, batch(ps.rank)[1], batch(9)[1])
            if ps.rank == 0:
                own = copy.deepcopy(model.state_dict())
                nn.init.zeros_(model.weight)
                model.load_state_dict(own)
            step(trainer, batch(ps.rank)[1], batch(9)[1])
            trainer.synchronize()
            if ps.rank == 1:
                model.reset_parameters()
            trainer.synchronize()
            assert_same_weights(model, nn.BatchNorm1d(2).double(), 0)

    on(2, work)


def test_a_model_and_its_optimizer_may_be_wrapped_again():
    def work(ps):
        model, optimizer, first = wrapped(ps, AllReduce())
        alone, second = build(Skip), DataParallel(ps, model, optimizer, Averaging(5))
        step(first, *batch(0))
        step(second, *batch(1 + ps.rank))
        second.synchronize()
        step(first, *batch(3))
        both = [torch.cat(pair) for pair in zip(batch(1), batch(2), strict=True)]
        train_alone(alone, "sgd", [batch(0), both, batch(3)])
        assert_same_weights(model, alone)

    on(2, work)


def test_an_idle_worker_follows_a_constraint_on_the_weights():
    def work(ps):
        for strategy in AllReduce(), Averaging(1), ParameterServer():
            (model, _, trainer), twin = wrapped(ps, strategy), build(Skip)
            for i in trainer.batches(range(3 * ps.rank)):
                step(trainer, *batch(i))
                model.first.weight.detach().clamp_(-0.2, 0.2)
            for i in range(3):
                train_alone(twin, "sgd", [batch(i)])
                twin.first.weight.detach().clamp_(-0.2, 0.2)
            assert_same_weights(model, twin)

    on(2, work)


@pytest.mark.parametrize("strategy", [ParameterServer(), FREE[0]], ids=repr)
def test_weights_loaded_just_before_a_checkpoint_are_in_it(strategy, mpi_tmp_path):
    def load(ps):
        model, _, trainer = wrapped(ps, strategy)
        step(trainer, *batch(0))
        trainer.synchronize()
        model.load_state_dict(build(Skip, 1).state_dict())
        ps.checkpoint("loaded")
        model.load_state_dict(build(Skip, 2).state_dict())

    def resume(ps):
        model, _, trainer = wrapped(ps, strategy)
        trainer.step(0)
        trainer.synchronize()
        assert_same_weights(model, build(Skip, 2), 0)

    for work in load, resume:
        on(2, work, checkpoint_dir=mpi_tmp_path)
        assert_same_weights(load_state_dict(mpi_tmp_path), build(Skip, 2), 0)
    assert_same_weights(load_state_dict(mpi_tmp_path, "loaded"), build(Skip, 1), 0)


def test_a_group_that_is_added_after_wrapping_resumes_with_its_state(mpi_tmp_path):
    def work(ps):
        model = build(Skip)
        optimizer = OPTIMIZERS["adam"](model.last.parameters())
        trainer = DataParallel(ps, model, optimizer)
        others = [p for name, p in model.named_parameters() if not name.startswith("last")]
        optimizer.add_param_group({"params": others})
        for i in range(ps.step, ps.step + 2):
            step(trainer, *batch(i))

    for _ in range(2):
        on(1, work, checkpoint_dir=mpi_tmp_path)
    twin = build(Skip)
    train_alone(twin, "adam", map(batch, range(4)))
    assert_same_weights(load_state_dict(mpi_tmp_path), twin)


def test_converting_after_wrapping_and_dropping_a_batch_whose_buckets_have_left(monkeypatch):
    monkeypatch.setattr(_buckets, "_BUCKET_BYTES", 200)

    def work(ps):
        (model, _, trainer), twin = wrapped(ps, AllReduce()), build(Skip)
        for dtype in torch.float32, torch.float64:
            batches = [[each.to(dtype) for each in batch(i)] for i in range(4)]
            model.to(dtype)
            for rows in batches[:3]:
                step(trainer, *share(ps, *rows))
            model(batches[0][0]).sum().backward()
            assert trainer._synchronizer._sent
            model.zero_grad()
            step(trainer, *share(ps, *batches[3]))
            trainer._synchronizer._rest = 0
            train_alone(twin.to(dtype), "sgd", batches)
        assert_same_weights(model, twin, 1e-6)

    on(2, work)


def test_clipping_acts_on_the_mean_or_where_workers_step_alone_on_their_own():
    def work(ps):
        for strategy, dense, row in [
            (AllReduce(), -0.6, -0.8),
            (Averaging(1), -0.6, -0.8),
            (ParameterServer(), -0.6, -0.8),
            (Averaging(2), 0, 0),
            (FREE[0], 0, 0),
        ]:
            table = ps.table(repr(strategy), optimizer=mpips.optim.SGD(1.0))
            model = nn.ModuleList([Embedding(table), nn.Linear(1, 1, bias=False)])
            nn.init.zeros_(model[1].weight)
            optimizer = torch.optim.SGD(model.parameters(), 1.0)
            trainer = DataParallel(ps, model, optimizer, strategy, clip_norm=1)
            loss = 3 * model[1].weight + 4 * model[0](torch.tensor([2**60]))
            (loss.sum() * [10, -1][ps.rank]).backward()
            trainer.step(1)
            trainer.synchronize()
            ps.barrier()
            found = model[1].weight.item(), table.pull([2**60]).item()
            assert found == pytest.approx((dense, row), abs=1e-5)

    on(2, work)


def test_gradients_that_are_changed_before_their_average_are_refused():
    def unscale(model, optimizer):
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(torch.ones(1))
        scaler.unscale_(optimizer)

    def work(ps):
        for earlier_steps, change in [
            (0, lambda m, o: nn.utils.clip_grad_norm_(m.parameters(), 1e9)),
            (0, lambda m, o: nn.utils.clip_grad_norm_(m.middle.parameters(), 0.01)),
            (0, lambda m, o: [p.grad.data.clamp_(-0.01, 0.01) for p in m.parameters()]),
            (0, unscale),
            (5, lambda m, o: nn.utils.clip_grad_norm_(m.parameters(), 0.01)),
        ]:
            model, optimizer, trainer = wrapped(ps, AllReduce())
            for i in range(earlier_steps):
                step(trainer, *batch(i))
            mse_loss(model(batch(0)[0]), batch(0)[1]).backward()
            change(model, optimizer)
            with pytest.raises(InputError, match="pass clip_norm"):
                trainer.step(12)

    on(2, work)


def test_a_copy_of_a_wrapped_model_and_the_model_after_the_job_are_plain():
    def work(ps):
        model, optimizer, trainer = wrapped(ps, AllReduce(), kind=lambda: nn.Linear(4, 2))
        step(trainer, *batch(0))
        copy.deepcopy(model).load_state_dict(model.state_dict())
        assert b"mpips" not in pickle.dumps(model)
        return model, optimizer

    if trained := on(2, work):
        model, optimizer = trained
        assert not hooks_of(model.register_load_state_dict_post_hook)
        assert not hooks_of(model.bias.register_post_accumulate_grad_hook)
        assert not hooks_of(optimizer.register_step_pre_hook)


def test_what_cannot_work_is_refused_with_what_to_do():
    def work(ps):
        for strategy, change, cause in [
            (ParameterServer(), lambda m, o: m.float(), "before making DataParallel"),
            (FREE[0], lambda m, o: setattr(m, "last", nn.Linear(12, 2)), "before making"),
            (AllReduce(), lambda m, o: ps.rank or m.add_module("x", nn.Linear(1, 1)), "every"),
            (AllReduce(), lambda m, o: ps.rank or o.load_state_dict(o.state_dict()), "on every"),
            (AllReduce(), lambda m, o: m.add_module("x", Embedding(ps.table("x"))), "new table"),
            (AllReduce(), lambda m, o: o.add_param_group({"params": torch.ones(1)}), "has not"),
            (FREE[0], lambda m, o: nn.init.ones_(m.last.bias), "run freely.*synchronize"),
            (FREE[0], lambda m, o: o.param_groups[0].update(lr=1), r"when batches\(\) begins"),
            (Averaging(2), lambda m, o: m.to("meta"), "not in the CPU's memory"),
        ]:
            model, optimizer, trainer = wrapped(ps, strategy)
            change(model, optimizer)
            with pytest.raises(InputError, match=cause):
                trainer.step(1)

        model, optimizer, trainer = wrapped(ps, ParameterServer(), "adam")
        with pytest.warns(UserWarning, match="only its settings"):
            state = optimizer.state_dict()
        with pytest.raises(InputError, match="load_state_dict cannot replace"):
            optimizer.load_state_dict(state)
        model(batch(0)[0]).sum().backward()
        with pytest.raises(InputError, match=r"step\(rows\) in place of optimizer.step"):
            optimizer.step()
        with pytest.raises(InputError, match="use the model that it wraps"):
            copy.deepcopy(trainer)
        with pytest.raises(InputError, match="LBFGS needs a closure"):
            DataParallel(ps, model, torch.optim.LBFGS(model.parameters()))
        with pytest.raises(InputError, match="SparseAdam cannot take"):
            DataParallel(ps, model, torch.optim.SparseAdam(model.parameters()))
        warm = torch.optim.Adam(model.parameters())
        warm.step()
        with pytest.raises(InputError, match="cannot take over"):
            DataParallel(ps, model, warm, ParameterServer())
        for bad in 0, -1, torch.nan:
            with pytest.raises(ValueError, match="clip_norm"):
                wrapped(ps, AllReduce(), clip_norm=bad)
        optimizer.register_step_post_hook(print)
        with pytest.raises(InputError, match="step hooks would never run"):
            trainer.step(1)

    on(2, work)


def test_a_pipeline_follows_freezing_and_loading_and_refuses_new_layers():
    class Dropping(Skip):
        def forward(self, x):
            return nn.functional.dropout(super().forward(x), 0.5, self.training)

    def cut(ps, model, **options):
        options |= {"loss": mse_loss, "optimizer": OPTIMIZERS["sgd"], "micro_batches": 2}
        return Pipeline(ps, model, batch(0)[0], **options)

    def work(ps):
        model, twin = build(Skip), build(Skip, 1)
        stages = cut(ps, model)
        stages.step(*batch(0))
        model.load_state_dict(twin.state_dict())
        for each in model, twin:
            each.eval().first.requires_grad_(False)
        stages.step(*batch(1))
        train_alone(twin, "sgd", [batch(1)])
        assert_same_weights(model, twin)
        model.last = nn.Linear(12, 2)
        with pytest.raises(InputError, match="before making it"):
            stages.step(*batch(2))

        stages = cut(ps, model := build(Dropping))
        model.eval()
        with pytest.raises(InputError, match=r"depends on self\.training"):
            stages.step(*batch(0))

        model, calls = build(Skip), []
        model.middle.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled()))
        cut(ps, model).step(*batch(0))
        assert ps.allreduce(sum(calls)) == 2
        stages = cut(ps, model := build(Skip))
        model.middle.register_forward_hook(print)
        with pytest.raises(InputError, match="would never run"):
            stages.step(*batch(0))

        stages = cut(ps, model := build(Skip), schedule="async")
        stages.step(*batch(0))
        if ps.rank == 0:
            nn.init.zeros_(model.first.weight)
            with pytest.raises(InputError, match=r"flush\(\) first"):
                stages.flush()

    on(2, work)

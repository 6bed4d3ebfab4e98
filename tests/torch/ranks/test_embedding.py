import itertools
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch_cases import OPTIMIZERS, TOLERANCE, assert_same_weights, batch, build, on, share

import mpips
from mpips.errors import InputError
from mpips.torch import (
    AllReduce,
    Averaging,
    DataParallel,
    Embedding,
    EmbeddingBag,
    ParameterServer,
    Pipeline,
    load_state_dict,
)

pytestmark = pytest.mark.mpi(min_size=3)
IDS = torch.tensor([0, 1, -1, 2**63 - 1, -(2**63), 2**62 + 1, 2**62 + 2, *range(100, 113)])
ON_SERVERS = {"sgd": mpips.optim.SGD(0.05), "adagrad": mpips.optim.Adagrad(0.05)}


def declare(ps, optimizer="sgd", name="rows", **options):
    normal = mpips.initializers.Normal(1)
    return ps.table(name, 4, "float64", optimizer=ON_SERVERS[optimizer], init=normal, **options)


def rows_of(table):
    return torch.from_numpy(table.pull(IDS.numpy()))


def picks(step, *shape):
    return torch.randint(len(IDS), shape, generator=torch.Generator().manual_seed(step))


def counted(ps, what):
    return sum(server[what] for server in ps.stats()["servers"])


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("optimizer", ON_SERVERS)
def test_matches_torch_when_called_several_times_a_step(optimizer):
    def work(ps):
        for mode in "sum", "mean":
            table = declare(ps, optimizer, mode)
            bag, single = EmbeddingBag(table, mode=mode), Embedding(table)
            twin = nn.EmbeddingBag.from_pretrained(rows_of(table), False, mode=mode, sparse=True)
            twin_optimizer = OPTIMIZERS[optimizer](twin.parameters())
            for i in range(20):
                flat, square, offsets = picks(i, 9), picks(i + 50, 4, 3), torch.tensor([0, 2, 2, 7])
                weights = torch.rand(9).double() if mode == "sum" else None
                ours = bag(IDS[flat], offsets, weights) * bag(IDS[square]) + single(IDS[flat[:4]])
                theirs = twin(flat, offsets, weights) * twin(square) + twin(flat[:4, None])
                for output in ours, theirs:
                    output.tanh().square().mean().backward()
                ps.clock()
                twin_optimizer.step()
                twin_optimizer.zero_grad()
            torch.testing.assert_close(rows_of(table), twin.weight, rtol=0, atol=TOLERANCE)

    on(1, work)


def test_padding_maxima_empty_batches_and_numpy_keys():
    def work(ps):
        table = declare(ps)
        start, ids = rows_of(table), torch.tensor([[0, 1, -1], [0, 0, 1]])
        bag = EmbeddingBag(table, "max", padding_idx=0)
        torch.testing.assert_close(bag(ids), torch.stack([start[1:3].amax(0), start[1]]))
        padded = Embedding(table, padding_idx=0)(ids)
        assert padded.shape == (2, 3, 4) and not padded[:, 0].any()
        padded.sum().backward()
        assert len(table) == 2
        Embedding(table)(torch.zeros(0, 5, dtype=torch.int64)).sum().backward()
        keys = np.array([2**64 - 1, 1], np.uint64)
        summed = EmbeddingBag(table, include_last_offset=True)(keys, np.array([0, 2]))
        torch.testing.assert_close(summed[0], rows_of(table)[1:3].sum(0))
        with pytest.raises(TypeError):
            bag(ids.float())
        with pytest.raises(InputError, match="'plain' has no optimizer"):
            Embedding(ps.table("plain"))(ids)

    on(1, work)


def test_every_kind_of_bag_matches_torch():
    def work(ps):
        kinds = itertools.product(["sum", "mean", "max"], [None, 1], [None, False, True], [0, 1, 2])
        for number, (mode, padding, learned, layout) in enumerate(kinds):
            if learned is not None and mode != "sum":
                continue
            options = {"mode": mode, "padding_idx": padding, "include_last_offset": layout == 2}
            table = declare(ps, name=str(number))
            start = torch.from_numpy(table.pull(range(5)))
            twin = nn.EmbeddingBag.from_pretrained(start.clone(), False, **options)
            ids = picks(number, 3, 4).T % 5 if layout == 0 else picks(number, 12) % 5
            offsets = [None, torch.tensor([0, 5, 5, 9]), torch.tensor([0, 0, 5, 12])][layout]
            results = []
            for bag in EmbeddingBag(table, **options), twin:
                weights = None if learned is None else (ids / 3).double().requires_grad_(learned)
                output = bag(ids, offsets, weights)
                output.mul_(2).sin().sum().backward()
                results.append((output, weights.grad if learned else None))
            torch.testing.assert_close(*results)
            moved = torch.from_numpy(table.pull(range(5))) - start
            torch.testing.assert_close(moved, -0.05 * twin.weight.grad)
        bag = EmbeddingBag(table)
        for arguments in [(IDS,), (IDS[None], [0]), (IDS, [1]), (IDS, [0, 99]), (IDS, [0], [1.0])]:
            with pytest.raises(ValueError):
                bag(*arguments)

    on(1, work)


def test_tables_that_combine_step_with_the_sum_of_the_workers_gradients():
    def work(ps):
        table = declare(ps, "adagrad", combine=True)
        reference = reference_for(table, "adagrad", 3)
        model = build(lambda: Recommender(EmbeddingBag(table)))
        trainer = DataParallel(ps, model, OPTIMIZERS["sgd"](model.parameters()))
        for i in range(3):
            ps.barrier()
            ids, y = share(ps, IDS[picks(i, 12, 3)], batch(i)[1])
            mse_loss(model(ids), y).backward()
            trainer.step(len(y))
        ps.barrier()
        torch.testing.assert_close(rows_of(table), reference.embedding.weight)

    on(3, work)


def test_distinct_rows_travel_once_and_scoring_stores_nothing():
    def work(ps):
        table = declare(ps)
        module, ids = Embedding(table), IDS[:5].repeat(10)
        with torch.no_grad():
            module(ids)
        assert not module.eval()(ids).requires_grad
        assert (len(table), counted(ps, "keys_pulled"), counted(ps, "keys_pushed")) == (0, 10, 0)
        module.train()(ids).sum().backward()
        assert (len(table), counted(ps, "keys_pushed")) == (5, 5)

    on(1, work)


class Recommender(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.hidden, self.out, self.embedding = nn.Linear(4, 4), nn.Linear(4, 2), embedding

    def forward(self, ids):
        return self.out(self.hidden(self.embedding(ids)).tanh() + self.embedding(ids[:, :1]))


def reference_for(table, optimizer, steps):
    twin = nn.EmbeddingBag.from_pretrained(rows_of(table), False, mode="sum")
    model = build(lambda: Recommender(twin))
    dense = [*model.hidden.parameters(), *model.out.parameters()]
    optimizers = OPTIMIZERS["sgd"](dense), OPTIMIZERS[optimizer](twin.parameters())
    for i in range(steps):
        mse_loss(model(picks(i, 12, 3)), batch(i)[1]).backward()
        for each in optimizers:
            each.step()
            each.zero_grad()
    return model


@pytest.mark.parametrize("workers", [2, 3])
@pytest.mark.parametrize("strategy", [AllReduce(), Averaging(1), ParameterServer()], ids=repr)
def test_joined_with_dense_layers_and_scored_from_the_checkpoint(strategy, workers, mpi_tmp_path):
    def work(ps):
        table = declare(ps, "adagrad", consistency=mpips.BSP())
        reference = reference_for(table, "adagrad", 20)
        model = build(lambda: Recommender(EmbeddingBag(table)))
        trainer = DataParallel(ps, model, OPTIMIZERS["sgd"](model.parameters()), strategy)
        for i in range(20):
            ids, y = share(ps, IDS[picks(i, 12, 3)], batch(i)[1])
            model.embedding.prefetch(*share(ps, IDS[picks(i + 1, 12, 3)]))
            mse_loss(model(ids), y).backward()
            trainer.step(len(y))
        return reference

    if reference := on(workers, work, checkpoint_dir=mpi_tmp_path):
        saved = mpips.load(mpi_tmp_path)["rows"]
        model = Recommender(EmbeddingBag(saved)).double()
        model.load_state_dict(load_state_dict(mpi_tmp_path))
        assert_same_weights(model.out, reference.out)
        for ours, theirs in [
            (rows_of(saved), reference.embedding.weight),
            (model(IDS[picks(99, 5, 3)]), reference(picks(99, 5, 3))),
        ]:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=TOLERANCE)


def test_prefetched_rows_are_used_and_show_own_pushes():
    def work(ps):
        module = Embedding(declare(ps))
        module.prefetch(IDS[:10])
        module(IDS[8:12]).sum().backward()
        before = counted(ps, "keys_pulled")
        fetched = module(IDS[:10])
        assert counted(ps, "keys_pulled") - before == 2
        torch.testing.assert_close(fetched, rows_of(module.table)[:10], rtol=0, atol=0)

    on(1, work)


def test_the_prefetches_of_many_embeddings_travel_together():
    def work(ps):
        modules = [Embedding(declare(ps, name=f"rows {number}")) for number in range(4)]
        mailbox = ps._session.job.mailbox

        def messages_for(chosen):
            before = sum(mailbox.sent)
            for module in chosen:
                module.prefetch(IDS)
            fetched = [module(IDS) for module in chosen]
            messages = sum(mailbox.sent) - before
            for module, rows in zip(chosen, fetched, strict=True):
                torch.testing.assert_close(rows, rows_of(module.table), rtol=0, atol=0)
            return messages

        alone = messages_for(modules[:1])
        messages_for(modules)
        assert messages_for(modules) == messages_for(modules[:2]) == alone

    on(1, work)


class Fields(nn.Module):
    """Looks up whole inputs and parts of them, and uses each result before the next lookup."""

    def __init__(self, ps, **options):
        super().__init__()
        self.tables = [declare(ps, name=f"field {number}", **options) for number in range(5)]
        self.fields = nn.ModuleList(map(Embedding, self.tables))

    def forward(self, matrix, named, swap=False, between=lambda: None):
        parts = [matrix[:, 0], matrix[:, 1 + swap], matrix[:, 2:].clone(), named["a"][1]]
        self.looked_up = []
        for field, ids in zip(self.fields, [*parts, named["b"].reshape(-1, 1)], strict=True):
            self.looked_up.append((ids, field(ids).clone()))
            between()
        return sum(rows.square().sum() for _, rows in self.looked_up)

    def assert_rows_are_current(self):
        for table, (ids, rows) in zip(self.tables, self.looked_up, strict=True):
            np.testing.assert_array_equal(rows.detach(), table.pull(ids.numpy()), strict=True)


def inputs_of_fields(step):
    rows = 60 + step
    return IDS[picks(step, rows, 4)], {"a": IDS[picks(step + 1, 2, rows)], "b": picks(step, rows)}


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("model", [mpips.ASP(), mpips.SSP(1), mpips.BSP()], ids=repr)
def test_a_wrapped_models_lookups_travel_together_and_any_models_pushes(model, wrapped):
    def work(ps):
        fields = Fields(ps, consistency=model)
        trainer = DataParallel(ps, fields, None) if wrapped else None
        fields.tables[0].pull(IDS.numpy())
        one = counted(ps, "messages")
        for step in range(4):
            ps.barrier()
            before = counted(ps, "messages"), counted(ps, "keys_pulled")
            loss = fields(*inputs_of_fields(step))
            assert counted(ps, "messages") - before[0] == (one if step and wrapped else 5 * one)
            distinct = sum(len(ids.unique()) for ids, _ in fields.looked_up)
            assert counted(ps, "keys_pulled") - before[1] == distinct
            fields.assert_rows_are_current()
            ps.barrier()
            before = counted(ps, "messages")
            loss.backward()
            trainer.step(1) if wrapped else ps.clock()
            assert counted(ps, "messages") - before == one

    on(3, work)


def test_rows_that_were_foreseen_wrongly_or_too_early_are_not_used():
    def work(ps):
        fields, ids = Fields(ps), np.r_[IDS.numpy(), : len(IDS)]
        DataParallel(ps, fields, None)
        for step, swap in enumerate([False, False, True, True, False]):
            fields(*inputs_of_fields(step), swap=swap)
            fields.assert_rows_are_current()
        ps.barrier()

        def write():
            if ps.rank == 0 and len(fields.looked_up) == 1:
                fields.tables[4].push(ids, np.ones((len(ids), 4)))

        fields(*inputs_of_fields(6), between=write)
        if ps.rank == 0:
            fields.assert_rows_are_current()
        for meet in ps.barrier, ps.comm.Barrier:
            fields(*inputs_of_fields(7), between=lambda meet=meet: (meet(), write(), meet()))
            fields.assert_rows_are_current()

    on(3, work)


@dataclass
class Columns:
    ids: torch.Tensor


class SharedRows(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.rows = Embedding(table)

    def forward(self, batch, **others):
        ids = batch.ids
        return self.rows(ids[:, 0] % 7) + self.rows(ids[:, 1]) + self.rows(ids[:, 2])


@pytest.mark.parametrize("compiled", [False, True])
def test_foreseeing_passes_computed_ids_by_and_leaves_other_inputs_alone(compiled):
    def work(ps):
        table, ids = declare(ps), 100 * picks(0, 90, 3)
        expected = sum(table.pull(it.numpy()) for it in (ids[:, 0] % 7, ids[:, 1], ids[:, 2]))
        apart = counted(ps, "messages")
        table.pull(ids[:, 1].numpy())
        saved = counted(ps, "messages") - apart
        DataParallel(ps, model := SharedRows(table), None)
        model = torch.compile(model, backend="eager") if compiled else model
        circle = {}
        circle["circle"] = circle
        for step in range(3):
            before, labels = counted(ps, "messages"), torch.arange(90)
            found = model(Columns(ids), labels=labels, circle=circle)
            np.testing.assert_array_equal(found.detach(), expected)
            assert counted(ps, "messages") - before == apart - saved * bool(step)
            labels = weakref.ref(labels.resize_(900))
            assert compiled or labels() is None

    on(2, work)


def test_inside_a_pipeline():
    def work(ps):
        table = declare(ps, "adagrad", consistency=mpips.BSP())
        reference = reference_for(table, "adagrad", 5)
        model = build(lambda: Recommender(EmbeddingBag(table)))
        options = {"loss": mse_loss, "optimizer": OPTIMIZERS["sgd"]}
        stages = Pipeline(ps, model, IDS[picks(0, 12, 3)], **options)
        for i in range(5):
            stages.step(IDS[picks(i, 12, 3)], batch(i)[1])
        torch.testing.assert_close(rows_of(table), reference.embedding.weight)

    on(2, work)

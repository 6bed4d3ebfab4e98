"""The methods of ``nn.Module`` and ``nn.Embedding`` on an embedding whose rows are in a table."""

import copy
import io

import pytest
import torch
from torch import nn
from torch_cases import on

import mpips
from mpips.errors import InputError
from mpips.torch import DataParallel, Embedding, EmbeddingBag

pytestmark = [pytest.mark.mpi(min_size=3), pytest.mark.filterwarnings("error")]
IDS = torch.tensor([[0, 2, 2]])


def declare(ps, name="rows", **options):
    return ps.table(name, 2, optimizer=mpips.optim.SGD(1.0), **options)


def rows_of(table):
    return torch.from_numpy(table.pull(range(3)))


def test_every_way_to_freeze():
    def work(ps):
        table, scale = declare(ps), torch.ones(1, requires_grad=True)
        for kind in Embedding, EmbeddingBag:
            for freeze in [
                lambda model: model.requires_grad_(False),
                lambda model: setattr(model[0].weight, "requires_grad", False),
                lambda model: model.get_parameter("0.weight").requires_grad_(False),
            ]:
                model = nn.Sequential(kind(table))
                before_freezing = model(IDS)
                freeze(model)
                assert not model(IDS).requires_grad
                (before_freezing * scale).sum().backward()
        assert len(table) == 0
        model.requires_grad_()(IDS).sum().backward()
        assert len(table) == 2
        Embedding(ps.table("no optimizer")).requires_grad_(False)(IDS)

    on(1, work)


def test_what_is_done_to_the_gradient_is_done_to_the_push():
    def halve(model):
        for parameter in model.parameters():
            parameter.grad = parameter.grad / 2

    def work(ps):
        for number, change in enumerate(
            [
                lambda model: nn.utils.clip_grad_norm_(model.parameters(), 1.0),
                lambda model: nn.utils.clip_grad_norm_(model.parameters(), 1.0, torch.inf),
                lambda model: nn.utils.clip_grad_value_(model.parameters(), 1.5),
                lambda model: model.zero_grad(set_to_none=False),
                halve,
            ]
        ):
            model, twin = Embedding(declare(ps, str(number))), nn.Embedding(3, 2)
            trainer = DataParallel(ps, model, torch.optim.Adam(model.parameters()))
            for each in model, twin:
                (each(IDS).sum() + each(IDS[:, 1]).sum()).backward()
            torch.testing.assert_close(change(model), change(twin))
            trainer.step(1)
            torch.testing.assert_close(rows_of(model.table), -twin.weight.grad)
            assert len(model.table) == twin.weight.grad.any(dim=1).sum()

    on(1, work)


def test_an_optimizer_of_the_dense_layers_alone_also_drops_a_batch():
    def work(ps):
        model = nn.Sequential(Embedding(declare(ps)), nn.Linear(2, 1))
        optimizer = torch.optim.SGD(model[1].parameters(), 0.1)
        trainer = DataParallel(ps, model, optimizer)
        model(IDS).sum().backward()
        optimizer.zero_grad()
        model(torch.tensor([1])).sum().backward()
        trainer.step(1)
        assert rows_of(model[0].table).any(dim=1).tolist() == [False, True, False]

    on(1, work)


def test_with_no_trainer_a_change_that_comes_too_late_is_reported():
    def work(ps):
        model = nn.Sequential(Embedding(declare(ps)), nn.Linear(2, 1))
        optimizer = torch.optim.Adam(model.parameters())
        for change in model.zero_grad, lambda: nn.utils.clip_grad_norm_(model.parameters(), 1):
            for _ in range(2):
                optimizer.zero_grad(set_to_none=False)
                model(IDS).sum().backward()
                optimizer.step()
            model(IDS).sum().backward()
            change()
            with pytest.warns(UserWarning, match="had already pushed.*wrap the model"):
                optimizer.step()

    on(1, work)


def test_loading_takes_the_rows_of_a_plain_model_and_reports_their_absence():
    def work(ps):
        plain = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 1))
        for consistency in mpips.ASP(), mpips.BSP():
            table = declare(ps, repr(consistency), consistency=consistency)
            model = nn.Sequential(Embedding(table), nn.Linear(2, 1))
            model[0].prefetch(IDS)
            model.load_state_dict(plain.state_dict())
            torch.testing.assert_close(model(IDS), plain(IDS))
            ps.clock()
            torch.testing.assert_close(rows_of(table), plain[0].weight)
        assert list(model.state_dict()) == ["1.weight", "1.bias"]
        with pytest.warns(UserWarning, match=r"stays as it is.*ps\.checkpoint"):
            model.load_state_dict(model.state_dict())
        with pytest.raises(InputError, match="2 columns"):
            model[0].load_state_dict({"weight": torch.zeros(3, 5)})

    on(1, work)


def test_conversions_reach_the_output_and_the_gradient_the_table():
    def work(ps):
        for dtype in torch.float64, torch.bfloat16, torch.float16:
            model = nn.Sequential(EmbeddingBag(declare(ps, str(dtype))), nn.Linear(2, 1)).to(dtype)
            assert model(IDS).dtype == model[0].weight.dtype == dtype
            model[0](IDS, per_sample_weights=torch.ones(1, 3)).sum().backward()
            assert rows_of(model[0].table)[:, 0].tolist() == [-1, 0, -2]
        assert model.float().cpu().share_memory()(IDS).dtype == torch.float32
        with pytest.raises(InputError, match="in the CPU's memory"):
            model.to("meta")

    on(1, work)


def test_what_needs_the_rows_is_refused_or_reported(mpi_tmp_path):
    def work(ps):
        module = Embedding(declare(ps))
        for call, cause in [
            (lambda: copy.deepcopy(nn.Sequential(module)), "in the table 'rows'"),
            (lambda: torch.save(module, io.BytesIO()), "in the table 'rows'"),
            (lambda: torch.optim.swa_utils.AveragedModel(module), "in the table 'rows'"),
            (lambda: module.weight[IDS], r"table\.pull"),
            (lambda: torch.ones(1, 2) @ module.weight.T, r"table\.pull"),
            (lambda: nn.functional.linear(torch.ones(1, 2), module.weight), r"table\.pull"),
            (lambda: setattr(module.weight, "data", torch.ones(3, 2)), r"table\.put"),
            (lambda: setattr(module, "weight", nn.Parameter(torch.ones(3, 2))), "one table"),
            (lambda: setattr(module, "max_norm", 1.0), "has no max_norm"),
            (lambda: Embedding.from_pretrained(torch.ones(3, 2)), "load_state_dict"),
        ]:
            with pytest.raises(InputError, match=cause):
                call()
        for call in [
            module.reset_parameters,
            lambda: nn.init.normal_(module.weight),
            lambda: nn.init.zeros_(module.weight),
            lambda: module.weight.data.uniform_(),
            lambda: sum(p.square().sum() for p in module.parameters()).backward(),
        ]:
            with pytest.warns(UserWarning, match=r"table\.(put|delete)"):
                call()
        module(IDS).sum().backward()
        return True

    if on(1, work, checkpoint_dir=mpi_tmp_path):
        saved = Embedding(mpips.load(mpi_tmp_path)["rows"])
        copied = copy.deepcopy(saved).double()
        assert copied(IDS)[0, :, 0].tolist() == [-1, -2, -2]
        assert (saved(IDS).dtype, copied(IDS).dtype) == (torch.float32, torch.float64)

"""The methods of ``nn.Module`` and ``nn.Embedding`` on an embedding whose rows are in a table."""

import copy
import io
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch_cases import on

import mpips
from mpips.errors import InputError
from mpips.torch import DataParallel, Embedding, EmbeddingBag, load_state_dict
from mpips.torch._watching import hooks_of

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


def pair(ps, name, head=True):
    """Return a model on a new table, and its twin in plain PyTorch."""
    torch.manual_seed(0)
    twin = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 1) if head else nn.Identity())
    model = nn.Sequential(Embedding(declare(ps, name)), copy.deepcopy(twin[1]))
    model.load_state_dict(twin.state_dict())
    return model, twin


def scaled(model, optimizer, ps, passes=1):
    scaler = torch.amp.GradScaler("cpu")
    for factor in torch.inf, 0.1, 0.1, torch.inf, 0.1:
        for _ in range(passes):
            scaler.scale(factor * model(IDS).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        ps.clock()
        optimizer.zero_grad()


def clipped(model, optimizer, ps):
    for _ in range(3):
        optimizer.zero_grad(set_to_none=False)
        for ids in IDS, IDS[:, 1:]:
            model(ids).square().sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()


def with_dropped_batches(model, optimizer, ps):
    for dropper in model, optimizer:
        model(IDS).sum().backward()
        dropper.zero_grad()
        model(IDS[:, :1]).mean().backward()
        optimizer.step()
        dropper.zero_grad()


def with_a_closure(model, optimizer, ps):
    for _ in range(2):
        optimizer.step(lambda: (optimizer.zero_grad(), model(IDS).mean().backward()))


@pytest.mark.parametrize("fused", [False, True])
def test_with_no_trainer_the_rows_wait_for_the_optimizer(fused):
    def work(ps):
        loops = scaled, partial(scaled, passes=2), clipped, with_dropped_batches, with_a_closure
        for number, loop in enumerate(loops):
            model, twin = pair(ps, str(number))
            for each in model, twin:
                loop(each, torch.optim.SGD(each.parameters(), 1.0, fused=fused), ps)
            torch.testing.assert_close(rows_of(model[0].table), twin[0].weight)
            torch.testing.assert_close(model[1].weight, twin[1].weight)

    on(1, work)


def test_with_no_optimizer_the_push_comes_before_anything_could_miss_it():
    def work(ps):
        for number, then in enumerate([ps.clock, ps.barrier, None]):
            model, twin = pair(ps, str(number), head=then is not None)
            other = torch.optim.SGD(twin[0].parameters(), 1.0)
            for _ in range(3):
                for each in model, twin:
                    each(IDS).square().mean().backward()
                other.step()
                other.zero_grad()
                if then:
                    then()
            torch.testing.assert_close(rows_of(model[0].table), twin[0].weight)

    on(1, work)


@pytest.mark.parametrize(("scaled_loss", "probes", "steps"), [(0, 0, 1), (1, 1, 1), (1, 9, 2)])
def test_an_optimizer_that_lacks_the_weight_is_refused_with_no_layer_to_show_it(
    scaled_loss, probes, steps
):
    def work(ps):
        embedding, matrix = Embedding(declare(ps)), torch.ones(2, 1, requires_grad=True)
        for _ in range(probes):
            embedding(IDS)
        optimizer = torch.optim.SGD([matrix], 0.1)
        scaler = torch.amp.GradScaler("cpu", enabled=bool(scaled_loss))
        with pytest.raises(InputError, match="was not given its weight"):
            for _ in range(steps):
                optimizer.zero_grad()
                scaler.scale((embedding(IDS) @ (2 * matrix)).mean()).backward()
                scaler.step(optimizer)
                scaler.update()
                ps.clock()
        embedding.zero_grad()

    on(1, work)


def test_an_optimizer_of_other_work_leaves_a_first_step_alone():
    def work(ps):
        embedding, matrix = Embedding(declare(ps)), torch.ones(2, 1, requires_grad=True)
        optimizer, output = torch.optim.SGD([matrix], 0.1), embedding(IDS)
        (matrix.grad,) = torch.autograd.grad(matrix.square().sum(), matrix)
        output.sum().backward()
        optimizer.step()
        ps.clock()
        assert rows_of(embedding.table)[:, 0].tolist() == [-1, 0, -2]

    on(1, work)


def test_a_gradient_that_is_left_at_the_return_is_saved(mpi_tmp_path):
    on(2, lambda ps: Embedding(declare(ps))(IDS).sum().backward(), checkpoint_dir=mpi_tmp_path)
    assert rows_of(mpips.load(mpi_tmp_path)["rows"])[:, 0].tolist() == [-2, 0, -4]
    assert not hooks_of(register_optimizer_step_pre_hook)
    assert not hooks_of(register_module_forward_pre_hook)


def test_with_no_trainer_what_comes_too_late_or_never_is_refused():
    def work(ps):
        model, _ = pair(ps, "late")
        optimizer = torch.optim.Adam(model.parameters())
        for change in model.zero_grad, lambda: nn.utils.clip_grad_norm_(model.parameters(), 1):
            model(IDS).sum().backward()
            ps.clock()
            change()
            with pytest.raises(InputError, match=r"had to be pushed.*wrap the model"):
                optimizer.step()
        with pytest.raises(InputError, match="none of the last 257 gradients"):
            for _ in range(300):
                model.zero_grad()
                model(IDS).sum().backward()

    on(1, work)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_step_that_would_treat_the_rows_unlike_pytorch_is_refused(wrapped):
    def work(ps):
        def prepare(name, part=slice(None)):
            model, twin = pair(ps, name)
            optimizer = torch.optim.SGD(model[part].parameters(), 0.1)
            trainer = DataParallel(ps, model, optimizer) if wrapped else None

            def step():
                model.zero_grad()
                model(IDS).sum().backward()
                trainer.step(1) if trainer else (optimizer.step(), ps.clock())

            return model, twin, optimizer, step

        model, twin, _, step = prepare("left out", slice(1, None))
        with pytest.raises(InputError, match="was not given its weight"):
            step()
        model[0].zero_grad()
        torch.testing.assert_close(rows_of(model[0].table), twin[0].weight)
        model[0].requires_grad_(False)
        step()

        model, _, _, step = prepare("eval")
        model.eval()(IDS)
        model.train()
        step()
        model.eval()
        with pytest.raises(InputError, match=r"called in eval\(\)"):
            step()

        model, _, optimizer, step = prepare("scheduled")
        step()
        torch.optim.lr_scheduler.ConstantLR(optimizer)
        with pytest.raises(InputError, match=r"call table\.set_lr"):
            step()
        model[0].table.set_lr(0.3)
        step()

    on(1, work)


def test_going_back_to_a_state_dict_whose_rows_have_moved_on_is_refused(mpi_tmp_path):
    def kept(model):
        file = io.BytesIO()
        torch.save(model.state_dict(), file)
        return torch.load(io.BytesIO(file.getvalue()))

    def network(table):
        return nn.Sequential(Embedding(table), nn.Linear(2, 1))

    def require_refusal(model, state):
        with pytest.raises(InputError, match=r"have moved on.*ps\.checkpoint"):
            model.load_state_dict(state)

    def work(ps):
        model = network(declare(ps))
        trainer = DataParallel(ps, model, torch.optim.SGD(model.parameters(), 0.1))
        model.load_state_dict(dict(first := kept(model)))
        for _ in range(2):
            older = kept(model)
            model(IDS).sum().backward()
            trainer.step(1)
            ps.barrier()
            for state in first, older, dict(older), copy.deepcopy(older):
                require_refusal(model, state)
        last = kept(model)
        ps.barrier()
        model.load_state_dict(last)
        model[1].load_state_dict(model[1].state_dict())
        return older, last

    def resume(ps):
        model = network(declare(ps))
        DataParallel(ps, model, torch.optim.SGD(model.parameters(), 0.1))
        for state in older, load_state_dict(mpi_tmp_path):
            require_refusal(model, state)
        model.load_state_dict(last)
        ps.barrier()
        model[0].table.push([2], [[1, 1]])
        require_refusal(model, last)

    older, last = on(2, work, checkpoint_dir=mpi_tmp_path) or (None, None)
    if older:
        scoring = network(mpips.load(mpi_tmp_path)["rows"])
        require_refusal(scoring, older)
        scoring.load_state_dict(last)
    on(2, resume, checkpoint_dir=mpi_tmp_path)


def test_loading_takes_the_rows_of_a_plain_model():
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
        with pytest.raises(InputError, match="row 1 of weight is not zero"):
            Embedding(table, padding_idx=1).load_state_dict(plain[0].state_dict())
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


def test_what_needs_the_rows_is_refused(mpi_tmp_path):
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
            lambda: module.weight.detach().double().norm(),
            lambda: module.weight.register_hook(print),
        ]:
            with pytest.raises(InputError, match=r"table\.put|ps\.clear"):
                call()
        module(IDS).sum().backward()
        return True

    if on(1, work, checkpoint_dir=mpi_tmp_path):
        saved = Embedding(mpips.load(mpi_tmp_path)["rows"])
        copied = copy.deepcopy(saved).double()
        assert copied(IDS)[0, :, 0].tolist() == [-1, -2, -2]
        assert (saved(IDS).dtype, copied(IDS).dtype) == (torch.float32, torch.float64)

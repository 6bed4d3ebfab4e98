import copy
import gc
import math
import weakref
from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.functional import mse_loss
from torch_cases import (
    OPTIMIZERS,
    Skip,
    StackedLSTM,
    assert_same_weights,
    batch,
    build,
    on,
    train_alone,
)

from mpips._transport import limits
from mpips.errors import InputError
from mpips.torch import Pipeline, load_state_dict

pytestmark = pytest.mark.mpi(min_size=3)


def pipeline(ps, model, optimizer="momentum", **options):
    example = batch(0, shape=getattr(model, "shape", (4,)))[0]
    options = {"loss": mse_loss, "micro_batches": 4} | options
    return Pipeline(ps, model, example, optimizer=OPTIMIZERS[optimizer], **options)


def check_against_one_process(ps, kind, steps=20, **options):
    model, reference = build(kind), build(kind)
    # Row counts that the micro-batches do not divide, and fewer rows than micro-batches.
    batches = [batch(i, [12, 7, 2][i % 3], getattr(kind, "shape", (4,))) for i in range(steps)]
    stages = pipeline(ps, model, **options)
    losses = [stages.step(x, y) for x, y in batches]
    assert losses == pytest.approx(train_alone(reference, "momentum", batches), abs=1e-9)
    assert_same_weights(model, reference)
    torch.testing.assert_close(stages.predict(batches[0][0]), reference.eval()(batches[0][0]))
    return stages


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("kind", [Skip, StackedLSTM])
def test_matches_one_process(kind, workers):
    def work(ps):
        for schedule in "gpipe", "1f1b":
            check_against_one_process(ps, kind, schedule=schedule)

    on(workers, work)


def test_named_cuts_plan_and_tiny_messages(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 40)

    def work(ps):
        plan = check_against_one_process(ps, Skip, 3, cuts=["middle", "last"]).plan
        assert "stage 0: 40 parameters" in plan
        assert "layers: middle.0, middle.1, middle.2" in plan
        plan = check_against_one_process(ps, Skip, 3, cuts=["middle", "middle.2"]).plan
        assert "sends to stage 2: input_0, tanh" in plan

    on(3, work)


class Awkward(nn.Module):
    """Control flow on data, work in place across a cut, and no_grad."""

    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x) if x.abs().sum() >= 0 else x

    class Frozen(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                return super().forward(x)

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = self.Branching(4, 4), self.Frozen(4, 4), nn.Linear(4, 2)
        self.relu = nn.ReLU(inplace=True)
        self.register_buffer("shift", torch.arange(4.0))

    def forward(self, x, unused=None):
        hidden = self.a(x) + self.shift
        hidden.add_(self.b(x))
        self.relu(hidden)
        return self.c(hidden + self.shift) + (1 if self.training and unused is None else 0)


def test_models_that_do_not_trace_plainly():
    on(3, lambda ps: check_against_one_process(ps, Awkward, 3, cuts=["b", "c"]))
    on(2, lambda ps: check_against_one_process(ps, Awkward, 3))


def test_cuts_balance_the_cost():
    def work(ps):
        widths = [4, 8, 8, 8, 200, 200, 200, 2]
        model = nn.Sequential(*map(nn.Linear, widths, widths[1:])).double()
        assert "layers: 5, 6\n" in pipeline(ps, model).plan + "\n"

    on(2, work)


@pytest.mark.parametrize(
    ("pack", "outputs"),
    [
        (lambda main, extra: {"main": main, "extra": extra}, "main"),
        (lambda main, extra: (extra, main), 1),
        (namedtuple("Pair", "main extra"), "main"),
    ],
)
def test_a_worker_holds_only_its_own_piece_of_the_outputs_asked_for(pack, outputs):
    class TwoHeads(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.extra, self.main = nn.LSTM(4, 3), nn.Linear(3, 9), nn.Linear(3, 2)

        def forward(self, x):
            hidden = self.body(x)[0]
            return pack(self.main(hidden), self.extra(hidden))

    def work(ps):
        model = build(TwoHeads)
        weights = {name: weakref.ref(p) for name, p in model.named_parameters()}
        stages = pipeline(ps, model, outputs=outputs)
        assert math.isfinite(stages.step(*batch(0)) if ps.rank == 0 else stages.step())
        gc.collect()
        alive = {name.split(".")[0] for name, weight in weights.items() if weight() is not None}
        assert alive == {["body", "main"][ps.rank]}

    on(2, work)


def test_a_meta_model_starts_the_same_for_any_cut():
    def work(ps):
        with torch.device("meta"):
            model = StackedLSTM().double()
        stages = pipeline(ps, model)
        assert ps.size == 1 or any(parameter.is_meta for parameter in model.parameters())
        return [stages.step(*batch(i, shape=model.shape)) for i in range(3)]

    cut, whole = on(3, work), on(1, work)
    assert whole is None or cut == pytest.approx(whole, abs=1e-12)


def test_attention_on_the_meta_device_starts_as_in_pytorch():
    def work(ps):
        with torch.device("meta"):
            model = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8), nn.Linear(4, 2)).double()
        assert math.isfinite(pipeline(ps, model).step(*batch(0)))
        assert model[0].self_attn.in_proj_weight.abs().max() > 0.3
        assert model[0].self_attn.out_proj.bias.abs().max() < 0.05

    on(1, work)


def test_async_uses_the_weights_that_each_micro_batch_saw():
    def work(ps):
        widths = [4, 5, 5, 2]
        torch.manual_seed(0)
        layers = [nn.Sequential(nn.Linear(*widths[i : i + 2]), nn.Tanh()) for i in range(3)]
        model = nn.Sequential(*layers).double()
        versions = [copy.deepcopy(model)]
        stages = pipeline(ps, model, "sgd", schedule="async", micro_batches=2, cuts=["1", "2"])
        losses = [stages.step(*batch(i)) for i in range(6)]
        stages.flush()

        # Stage s of 3 sees weights that lack the 2 - s latest micro-batches, across steps too.
        expected = []
        for x, y in (
            p for i in range(6) for p in zip(*(t.chunk(2) for t in batch(i)), strict=True)
        ):
            seen = [copy.deepcopy(versions[max(0, len(versions) - 3 + s)][s]) for s in range(3)]
            loss = mse_loss(nn.Sequential(*seen)(x), y)
            gradients = torch.autograd.grad(loss / 2, nn.Sequential(*seen).parameters())
            versions.append(copy.deepcopy(versions[-1]))
            for parameter, gradient in zip(versions[-1].parameters(), gradients, strict=True):
                parameter.data -= 0.05 * gradient
            expected.append(loss.item())
        assert_same_weights(model, versions[-1], 1e-12)
        assert math.isnan(losses[0])
        assert losses[1:] == pytest.approx([sum(expected[i : i + 2]) / 2 for i in range(0, 10, 2)])

    on(3, work)


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_resumes_with_another_cut(optimizer, mpi_tmp_path):
    def work(ps):
        model = build(Skip, seed=ps.step)
        stages = pipeline(ps, model, optimizer)
        for i in range(ps.step, ps.step + 5):
            stages.step(*batch(i))

    for workers in 2, 3, 1, 2:
        on(workers, work, checkpoint_dir=mpi_tmp_path)
    reference = build(Skip)
    train_alone(reference, optimizer, map(batch, range(20)))
    assert_same_weights(load_state_dict(mpi_tmp_path), reference, 1e-12)


def test_an_async_checkpoint_holds_every_micro_batch(mpi_tmp_path):
    def work(ps):
        model = build(StackedLSTM)
        stages = pipeline(ps, model, schedule="async")
        stages.step(*batch(0, shape=model.shape))
        ps.checkpoint("early")
        stages.flush()
        assert_same_weights(model, load_state_dict(mpi_tmp_path, "early"), 0)
        stages.step(*batch(1, shape=model.shape))
        return model

    model = on(3, work, checkpoint_dir=mpi_tmp_path)
    assert_same_weights(model, load_state_dict(mpi_tmp_path), 0)


def test_dropout_is_off_in_predictions():
    class Dropping(Skip):
        def forward(self, x):
            return functional.dropout(super().forward(x), 0.9, self.training)

    def work(ps):
        model, x = build(Dropping), batch(0)[0]
        torch.testing.assert_close(pipeline(ps, model).predict(x), build(Skip)(x))
        assert model.training

    on(2, work)


def test_refusals_name_their_cause():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.encode, self.middle, self.decode = (nn.Linear(4, 4) for _ in range(3))
            self.decode.weight = self.encode.weight

        def forward(self, x):
            return self.decode(self.middle(self.encode(x)))

    class Branching(Skip):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    class Inspecting(Skip):
        def forward(self, x):
            return super().forward(2 * x if isinstance(x, torch.Tensor) else x)

    class Counting(Skip):
        def forward(self, x):
            self.previous = x
            return super().forward(x)

    def work(ps):
        for kind, options, cause in [
            (Tied, {}, r"encode\.weight = decode\.weight is tied across stages 0 and 1"),
            (Tied, {"cuts": ["middle"]}, r"encode\.weight = decode\.weight"),
            (Skip, {"cuts": ["midle"]}, "cannot cut at 'midle'; the layers are first, middle"),
            (Skip, {"cuts": ["middle", "last"]}, "1 for 2 workers, not 2"),
            (Skip, {"schedule": "fast"}, "'gpipe', '1f1b' or 'async'"),
            (lambda: nn.Sequential(nn.Linear(4, 2)), {}, "too few for 2 stages"),
            (Branching, {}, "Branching.forward cannot be traced: .*control flow"),
            (Counting, {}, "assigns self.previous"),
            (Inspecting, {}, "gives another result"),
        ]:
            with pytest.raises(InputError, match=cause):
                pipeline(ps, build(kind), **options)
        with pytest.raises(InputError, match=r"one number of rows.*\[5, 12\]"):
            pipeline(ps, build(Skip)).step(batch(0)[0], batch(0, rows=5)[1])

    on(2, work)

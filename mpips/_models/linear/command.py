"""The options of ``mpips train linear``."""

import math
from typing import Any

import mpips
from mpips.training import Model, Option, OptionError, Role, Settings, Supervised, values

ONLINE_SOLVERS = ("ftrl", "adagrad", "sgd")
_SHARE = values.number(lambda share: 0 <= share < 1, "from 0 to below 1")

OPTIONS = (
    *Supervised.options,
    Option("l1", values.NON_NEGATIVE, "Penalty on sum |w|.", 0, Role.TUNES),
    Option("l2", values.NON_NEGATIVE, "Penalty on sum w^2 / 2.", 0, Role.TUNES),
    Option("bias", values.SWITCH, "Fit an unpenalised intercept.", True),
    Option.chosen("lr", "Learning rate, on a batch's summed loss."),
    Option.chosen("bias_lr", "The intercept's learning rate."),
    Option.chosen("beta", "Damps a feature's first steps, under ftrl and adagrad."),
    Option.chosen("dropout", "The share of a row's values that a step leaves out.", _SHARE),
    Option(
        "scale",
        values.SWITCH,
        "Learn each feature in its own units.  [default: if their sizes call for it]",
    ),
)
LINEAR_PART = (
    Option(
        "solver",
        values.choice(*ONLINE_SOLVERS),
        "Solver of the linear part, which --lr, --l1 and --l2 also refer to.",
        "ftrl",
    ),
    *OPTIONS,
)
"""The options of a model that has one."""


class Linear(Supervised):
    """Train logistic, softmax or linear regression on tables, or on LIBSVM or Criteo files.

    It minimises the summed loss + l1 * sum |w| + l2 * sum w^2 / 2. With no --epochs it sets rows
    aside, and stops when they no longer improve. DATA are files, folders or globs, compressed or
    not.

    darlin goes on to --tol 0.001, for at most 1000 epochs, under bsp. It takes no --lr,
    --batch-size, --admit-after, softmax, validation or lossy filter.

    Example:
      mpiexec -n 4 mpips train linear train.csv --label income --test test.csv --out run1
    """

    name = "linear"
    options = (
        Option(
            "solver",
            values.choice(*ONLINE_SOLVERS, "darlin"),
            "ftrl, adagrad and sgd stream the data; darlin holds it, and finds the optimum.",
            "ftrl",
        ),
        Option(
            "schedule",
            values.choice("cyclic", "random", "dynamic"),
            "How darlin puts coordinates into blocks.  [default: cyclic]",
            role=Role.STEERS,
        ),
        Option(
            "kkt_filter",
            values.SWITCH,
            "Let darlin skip the features that stay at zero, between its full checks.",
            True,
            Role.STEERS,
        ),
        *OPTIONS,
    )

    @classmethod
    def variant(cls, settings: Settings) -> type[Model]:
        if settings.solver != "darlin":
            if settings.schedule or not settings.kkt_filter:
                raise OptionError("--schedule and --no-kkt-filter need --solver darlin")
            from mpips._models.linear.training import OnlineLinear

            return OnlineLinear
        if not isinstance(settings.consistency, mpips.BSP | None):
            raise OptionError("darlin sums over all workers at each step; use bsp or bsp:LAG")
        if any(each._lossy for each in settings.filter):
            raise OptionError("darlin needs exact sums; leave out --filter fp16 or int8")
        from mpips._models.linear.darlin.solver import Darlin

        return Darlin

    @classmethod
    def upgrade(cls, given: dict[str, Any], chosen: dict[str, Any], state: dict[str, Any]) -> None:
        """The runs of releases up to 0.2.0 go on as they would have."""
        if "scaling" in state or "classes" not in state:
            return
        loss = state.setdefault("loss", "squared" if state["classes"] is None else "logistic")
        if not given.pop("loss_is_given", False) and given["loss"] == "logistic":
            given["loss"], chosen["loss"] = None, loss
        # The first step and beta of their defaults. They ended an epoch without moving the bias.
        first_step = [0.65, 0.3 if given["solver"] == "ftrl" else 1e-6]
        state["first_step"] = [0.8, 1] if state.get("patient") else first_step
        if loss == "softmax":
            state["first_step"] = [math.log(len(state["classes"])), 0.7]
        if sample := state.get("sample"):
            del sample["uneven"]
            sample["label_mean"] *= loss == "squared"  # a classifier's bias started at 0
        units, uneven = state.get("units"), False if given["solver"] == "sgd" else None
        per_feature = state.get("per_feature", uneven)
        state["scaling"] = {"units": units, "per_feature": per_feature, "is_precise": False}

"""The runs that releases up to 0.2.0 stored."""

import math
from typing import Any

VERSION = 3
"""Of a state. Those runs' states have none."""


def upgrade(given: dict[str, Any], chosen: dict[str, Any], state: dict[str, Any]) -> None:
    """Bring their options and a worker's state up to date. They go on as they would have."""
    if "version" in state or "classes" not in state:
        return
    state.setdefault("loss", "squared" if state["classes"] is None else "logistic")
    if not given.pop("loss_is_given", False) and given["loss"] == "logistic":
        given["loss"], chosen["loss"] = None, state["loss"]
    # The first step and beta of their defaults. They ended an epoch without moving the bias.
    first_step = [0.65, 0.3 if given["solver"] == "ftrl" else 1e-6]
    state["first_step"] = [0.8, 1] if state.get("patient") else first_step
    if state["loss"] == "softmax":
        state["first_step"] = [math.log(len(state["classes"])), 0.7]
    if sample := state.get("sample"):
        del sample["uneven"]
        sample["label_mean"] *= state["classes"] is None  # a classifier's bias started at 0
    state["scaling"] = {
        "units": state.get("units"),
        "per_feature": state.get("per_feature", False if given["solver"] == "sgd" else None),
        "is_precise": False,
    }
    state["version"] = VERSION

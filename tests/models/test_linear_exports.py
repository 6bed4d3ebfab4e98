"""An export holds all that a prediction needs, by the formula in the manual."""

import re

import numpy as np
import pandas as pd
from commands import run_commands
from launcher import ROOT

import mpips


def test_exports_reproduce_predictions(tmp_path, monkeypatch):
    random, rows = np.random.default_rng(0), 300
    homes = pd.DataFrame(
        {
            "rooms": random.integers(1, 9, rows),
            "floor": random.integers(0, 40, rows),
            "area": random.lognormal(4, 0.5, rows),
            "city": random.choice(["Oslo", "Lima", "Pune"], rows),
        }
    )
    homes["price"] = 900 * homes.rooms + 70 * homes.area + 2000 * (homes.city == "Oslo")
    homes["price"] += 500 * homes.floor
    homes.loc[::17, "area"] = np.nan
    homes.to_csv(tmp_path / "homes.csv", index=False)
    common = ["train", "linear", "homes.csv", "--epochs", 2]
    commands = [
        [*common, "--label", "price", "--loss", "squared", "--out", "price"],
        [*common, "--label", "city", "--out", "city"],
        ["export", "price", "model.csv", "--names"],
        ["export", "price", "price.npz"],
        ["export", "city", "city.parquet", "--names"],
    ]
    run_commands(commands, cwd=tmp_path)

    monkeypatch.chdir(tmp_path)
    [formula] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/linear.md").read_text(), re.DOTALL
    )
    exec(formula, manual := {})
    new = homes[:20].copy()
    new.loc[1, ["rooms", "area", "city"]] = 40, 1e6, "Kiel"
    found = [manual["margin"](row) for row in new.astype(object).fillna("").to_dict("records")]
    np.testing.assert_allclose(found, mpips.load("price").predict(new), rtol=1e-6)

    assert manual["export"].loc[("columns", "floor"), "value1"] < 1  # its own key is damped
    assert manual["export"].loc["loss"].index.tolist() == ["squared"]
    scales = manual["export"].loc["scales", "value0":"value3"].to_numpy()
    np.testing.assert_allclose(np.load("price.npz")["tables/scales/values"], scales)
    classes = pd.read_parquet("city.parquet").query("table == 'classes'").sort_values("key")
    assert classes.name.tolist() == mpips.load("city").classes == ["Lima", "Oslo", "Pune"]

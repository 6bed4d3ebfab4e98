"""The demo's table: customers who leave, by the rule of a planted logistic model."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mpips._files import write_new
from mpips.data.tables.writing import write_csv

_PLANS = {"free": 0.9, "basic": 0.0, "family": -0.7, "business": -1.4}
_COUNTRIES = {"Brazil": 0.3, "Germany": -0.4, "India": 0.2, "Japan": -0.6, "Kenya": 0.1, "USA": 0.4}
_TOPICS = {"the app": 0.0, "my invoice": 0.4, "delivery": 0.2, "support": 0.0}
_VERDICTS = {"is great": -1.2, "is not great": 1.0, "is fine": -0.3, "is too slow": 1.5}


def write_customers(
    path: Path, rows: int, random: np.random.Generator
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Write new rows as CSV; return who left, and the planted model's margins."""
    import pyarrow as pa

    margins = np.full(rows, -1.0)

    def draw(effects: dict[str, float]) -> pa.Array:
        chosen = random.integers(len(effects), size=rows)
        margins[:] += np.array(list(effects.values()))[chosen]
        return pa.array(list(effects)).take(chosen)

    messages = {f"{t} {v}": a + b for t, a in _TOPICS.items() for v, b in _VERDICTS.items()}
    age, spent = random.integers(18, 80, rows), random.lognormal(4, 1.5, rows).round(2)
    age_unknown = random.random(rows) < 0.1
    margins += np.where(age_unknown, 0.5, ((age - 50) / 25) ** 2 - 0.5) - 0.4 * (
        np.log1p(spent) - 4
    )
    columns = {
        "age": pa.array(age, mask=age_unknown),
        "country": draw(_COUNTRIES),
        "plan": draw(_PLANS),
        "spent": spent,
        "message": draw(messages),
    }
    left = margins > random.logistic(size=rows)
    columns["churned"] = pa.array(["no", "yes"]).take(left.view(np.uint8))
    write_csv(pa.table(columns), text := io.BytesIO(), header=True)
    write_new(path, text.getvalue())
    return left, margins

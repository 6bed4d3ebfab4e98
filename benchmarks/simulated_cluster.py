"""Trains linear models and FMs as a cluster would, in one process.

The settings come from the models' own rules, and the tables, their summed steps, the optimizers
and the gradients are the real ones. What is simulated is the order of events. The workers of a
node move in rounds, so their batches make one; every node is always in the middle of a step, of
random length; and one shard stands for all.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterator

import harness  # noqa: F401  It puts tests/support on the path.
import numpy as np
from pair_log import PairLog
from stores import Store

from mpips._kernels.models.sparse_model import SparseRows, logistic_loss
from mpips._models.fm.command import FM
from mpips._models.fm.training import factor_slopes
from mpips._models.linear import defaults
from mpips._models.linear.command import Linear
from mpips._models.linear.optimizers import optimizer
from mpips._models.linear.parameters import BIAS_KEY
from mpips._store.steps import FOREVER, Stamp
from mpips._store.stored_table import StoredTable, create_table
from mpips._store.table_spec import TableSpec
from mpips.data import Batch
from mpips.initializers import Normal
from mpips.optim import Adagrad
from mpips.training import Settings

TEST_ROWS = 200_000


def batch_of(keys: np.ndarray, clicks: np.ndarray) -> tuple[Batch, SparseRows]:
    offsets, ones = np.arange(0, keys.size + 1, keys.shape[1]), np.ones(keys.size, np.float32)
    batch = Batch(clicks.astype(np.float32), offsets, keys.reshape(-1), ones)
    return batch, SparseRows(batch.offsets, batch.keys, batch.values)


class Cluster:
    def __init__(self, model: str, log: PairLog, rows: int, nodes: int, workers: int) -> None:
        self.log, self.chunks, self.nodes, self.workers = log, log.chunks(rows), nodes, workers
        self.random, self.epoch = np.random.default_rng(0), 0
        options = {
            option.name: option.default for option in (FM if model == "fm" else Linear).options
        }
        given = Settings(**options | {"loss": "logistic"}, batch_size=None, consistency=None)
        first, features = batch_of(*log.chunk(0))
        data = defaults.measure(features, first.labels, None, rows)
        job = defaults.Job(workers)
        self.combines = workers > 2
        self.settings = Settings(**vars(given) | defaults.choose(data, job, given))
        self.store = Store(1 << 30)
        self.tables = self._declare(model, self.settings)
        odds = data.label_mean / (1 - data.label_mean)
        self.tables["bias"].put(BIAS_KEY, np.float32([[math.log(odds)]]), None, Stamp(0))
        self.fetches_ahead = nodes > 1 and model == "linear"

    def _declare(self, model: str, chosen: Settings) -> dict[str, StoredTable]:
        tables = {
            "weights": {"optimizer": optimizer("ftrl", 1, chosen.lr, chosen.beta)},
            "bias": {"optimizer": optimizer("ftrl", 1, chosen.bias_lr, chosen.beta)},
        }
        if model == "fm":
            tables["factors"] = {
                "dim": chosen.rank,
                "optimizer": Adagrad(chosen.factor_lr, chosen.factor_beta),
                "init": Normal(chosen.factor_init),
                "admit_after": chosen.min_count,
            }
        stored = {}
        for name, settings in tables.items():
            spec = TableSpec(name=name, dtype=np.dtype("f4"), combine=self.combines, **settings)
            place = create_table(self.store.arena, spec, 1, spec.lr, False)
            stored[name] = StoredTable(self.store.arena, place, spec)
        return stored

    def _batches(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        keys, clicks = np.empty((0, self.log.fields), np.uint64), np.empty(0, bool)
        for number in self.random.permutation(self.chunks).tolist():
            keys, clicks = map(
                np.concatenate, zip((keys, clicks), self.log.chunk(number), strict=True)
            )
            while len(keys) >= size:
                yield keys[:size], clicks[:size]
                keys, clicks = keys[size:], clicks[size:]
        if len(keys):
            yield keys, clicks

    def _pull(self, name: str, keys: np.ndarray, default: float | None = None) -> np.ndarray:
        table = self.tables[name]
        rows = np.empty((len(keys), table.spec.dim), np.float32)
        fill = None if default is None else np.full(table.spec.dim, default, np.float32)
        table.pull(keys, rows, None, fill, Stamp(0))
        return rows

    def _gradients(self, keys: np.ndarray, clicks: np.ndarray, among: int) -> tuple[float, list]:
        """Pull for ``among`` workers; return their mean loss, and what they will push."""
        batch, rows = batch_of(keys, clicks)
        margins = rows.margins(self._pull("weights", rows.keys)) + self._pull("bias", BIAS_KEY)
        if has_factors := "factors" in self.tables:
            factors = self._pull("factors", rows.keys, np.nan)
            factors[missing := np.isnan(factors[:, 0])] = 0
            sums = rows.add_pairs(factors, margins)
        losses, slopes = logistic_loss(margins, 2 * batch.labels - 1)
        pushes = [
            ("weights", rows.keys, rows.gradient(slopes), None),
            ("bias", BIAS_KEY, slopes.sum(0, keepdims=True), None),
        ]
        if has_factors:
            decay = self.settings.factor_decay * math.sqrt(np.square(slopes).mean())
            own = np.array_split(slopes, among)
            slopes = np.vstack([factor_slopes(each, self.workers) for each in own])
            gradient = rows.factor_gradient(factors, sums, slopes, decay)
            gradient[missing] = 0
            if self.epoch:
                pushes.append(("factors", rows.keys[~missing], gradient[~missing], None))
            else:
                batches = np.minimum(rows.moments()[0], min(among, self.settings.min_count))
                more = rows.keys.repeat(((batches - 1) * missing).astype(int))
                pushes.append(("factors", rows.keys, gradient, more))
        return float(losses.mean()), pushes

    def _push(self, pushes: list, among: int) -> None:
        stamp = Stamp(0, running=self.workers, pushes=among)
        for name, keys, gradient, sightings in pushes:
            if sightings is not None:
                self.tables[name].count_sightings(sightings)
            self.tables[name].push(keys, gradient, None, None, stamp)

    def train_epoch(self) -> float:
        """Return the test log loss afterwards."""
        senders = self.nodes if self.combines and self.nodes > 1 else self.workers
        among = [len(part) for part in np.array_split(range(self.workers), senders)]
        unsent = [deque() for _ in among]
        due = sorted((self.random.random(), sender) for sender in range(senders))
        for keys, clicks in self._batches(self.settings.batch_size * self.workers // senders):
            now, sender = due[0]
            heapq.heapreplace(due, (now + self.random.uniform(0.75, 1.25), sender))
            if len(unsent[sender]) > self.fetches_ahead:
                self._push(unsent[sender].popleft(), among[sender])
            unsent[sender].append(self._gradients(keys, clicks, among[sender])[1])
        for waiting, count in zip(unsent, among, strict=True):
            for pushes in waiting:
                self._push(pushes, count)
        for table in self.tables.values():
            if table.steps:
                table.steps.apply_before(FOREVER, FOREVER)
        self.epoch += 1
        held_out = map(self.log.chunk, self.log.chunks(TEST_ROWS, held_out=True))
        return float(np.mean([self._gradients(*chunk, 1)[0] for chunk in held_out]))

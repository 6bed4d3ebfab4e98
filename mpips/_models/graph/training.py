"""Graph embeddings: each edge must pick its tail, and its head, out of all entities.

The softmax over all entities is estimated from negatives that the edges of a batch share, so most
of a step is three matrix products.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import mpips
from mpips._kernels.models.edge_batch import EdgeBatch
from mpips._models.graph import census
from mpips._models.graph.edges import EdgeFile, Edges, edges_of, read_files
from mpips._models.graph.embeddings import Embeddings, table_names
from mpips._models.graph.held_out import MOST_TESTED, MOST_VALIDATED, HeldOut, edges_to_rank
from mpips._models.graph.model import told
from mpips._models.graph.settings import LARGEST_STEP, GraphSettings
from mpips.data import hash_strings
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.keys import Keys
from mpips.optim import Adagrad
from mpips.training._application import Application, Metrics
from mpips.training._initial_vectors import start_from_vectors
from mpips.training._negatives import Negatives

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips.training._job import Job, Source

log = logging.getLogger("mpips")

_INITIAL_SIZE = 0.001
# Rows that are fetched a step ahead are staler, which only a large graph does not feel.
_PREFETCH_FROM_EDGES = 1_000_000
# Under ASP a clock tick is only a chance to save, so several steps go between two.
_STEPS_PER_TICK = 8
_LOCKSTEP_SIZE = 128


class _Step(NamedTuple):
    """A batch whose rows are on their way."""

    batch: EdgeBatch
    keys: list[Keys]
    rows: list[Any]
    degrees: Any


class GraphEmbedding(Application):
    name = "graph"
    criterion = "mrr"
    maximizes = True
    default_epochs = 20
    validates = True

    settings: GraphSettings

    def __init__(self, ps: mpips.Worker, job: Job, settings: GraphSettings) -> None:
        super().__init__(ps, job, settings)
        self.width = census.first_look(job.data, tell=ps.rank == 0)
        if (width := self.inherited.get("width", self.width)) != self.width:
            raise InputError(
                f"the edges in {job.data} have {self.width} ids, and those of "
                f"{job.continue_from} had {width}; give edges of the same kind"
            )
        self.model = settings.model or ("complex" if self.width == 3 else "dot")
        if self.model == "complex" and settings.dim % 2:
            raise InputError(f"--dim is {settings.dim}, but complex numbers need an even one")
        options = job.table_options(mpips.ASP())
        options |= {"optimizer": Adagrad(settings.lr), "init": Normal(_INITIAL_SIZE)}
        entities, *relations = table_names(self.model)
        self.tables = [ps.table(entities, settings.dim, **options)]
        options |= dict.fromkeys(job.bounds)
        self.tables += [ps.table(name, settings.dim, **options) for name in relations]
        self.degrees = ps.table("degrees")
        self._is_free = isinstance(options["consistency"], mpips.ASP)
        if self._is_free:
            self.batch_size = _STEPS_PER_TICK * (settings.batch_size or LARGEST_STEP)
        else:
            self.batch_size = settings.batch_size or _LOCKSTEP_SIZE

        self.true_edges: dict[str, list[EdgeFile]] = {}
        if ps.restored and (files := ps.restored[0]["app"]["true_edges"].get("train")):
            self.true_edges["train"] = [EdgeFile(*file) for file in files]
        held_out = {"valid": job.valid, "test": job.test} if ps.rank == 0 else {}
        kept = {
            name: [census.keep_edges(source, self.width, job.out)]
            for name, source in held_out.items()
            if source
        }
        self.true_edges |= ps.comm.bcast(kept)
        self._held_out: dict[bool, HeldOut] = {}

    def warm_start(self, saved: SavedModel) -> None:
        state = saved.states[0].get("app", {})
        if (model := state.get("model", self.model)) != self.model:
            raise InputError(f"{self.job.init_from} has --model {model}, and this run {self.model}")
        super().warm_start(saved)

    def start_from_vectors(self, path: Path) -> None:
        if "train" in self.true_edges:  # or else it follows the census, which finds the entities
            start_from_vectors(self.ps, path, self.tables, hash_strings)

    def restart(self) -> None:
        # The rows come back at once, since a save drops the names of keys that have none.
        shares = [census.stored_keys(self.ps, table) for table in self.tables]
        self.ps.barrier()
        for table, share in zip(self.tables, shares, strict=True):
            for keys in share:
                table.delete(keys)
                census.create_rows(table, keys)
        self.ps.barrier()

    @property
    def _edges(self) -> int:
        return sum(file.edges for file in self.true_edges["train"])

    @property
    def _step_size(self) -> int:
        assert self.batch_size is not None
        if not self._is_free:
            return self.batch_size
        return self.settings.step_size(self._edges, self.ps.size)

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        ps, data = self.ps, self.job.data
        if "train" not in self.true_edges:
            files = yield from census.take_census(
                ps, data, self.width, self.tables, self.degrees, self.job.out
            )
            if self.job.init_vectors:
                start_from_vectors(ps, self.job.init_vectors, self.tables, hash_strings)
            self.true_edges["train"] = files
            if ps.rank == 0:
                self._describe_graph()
        for table in self.tables:
            table.set_lr(self.settings.lr_in(epoch))
        penalty = self.settings.penalty_for(len(self.tables[0]))
        random = np.random.default_rng([ps.seed, ps.rank, ps.step])
        negatives = Negatives(self.tables[0], self.degrees, self.settings.negatives, random)
        for batch in self.dataset.epoch(epoch):
            yield len(batch), self._learn(edges_of(batch, self.width, data), negatives, penalty)

    def _learn(self, edges: Edges, negatives: Negatives, penalty: float) -> float:
        """Take the steps between two clock ticks, and return the summed loss of their edges."""
        batches = np.array_split(edges, math.ceil(len(edges) / self._step_size))
        steps: Iterator[_Step] = (self._fetch(batch, negatives) for batch in batches)
        if self.ps.size > 1 and self._edges >= _PREFETCH_FROM_EDGES:
            steps = (step for step, _ in pairwise(chain(steps, [None])) if step)
        return sum(self._descend(step, negatives, penalty) for step in steps) / 2

    def _fetch(self, edges: Edges, negatives: Negatives) -> _Step:
        batch = EdgeBatch(self.model, edges, negatives.draw())
        keys = [batch.entity_keys, batch.relation_keys, batch.relation_keys][: len(self.tables)]
        with self.ps.grouped():
            rows = [table.pull_async(own) for table, own in zip(self.tables, keys, strict=True)]
            degrees = self.degrees.pull_async(batch.entity_keys)
        return _Step(batch, keys, rows, degrees)

    def _descend(self, step: _Step, negatives: Negatives, penalty: float) -> float:
        rows = [handle.wait() for handle in step.rows]
        log_weights = negatives.log_weights(degrees := step.degrees.wait())
        loss, gradients = step.batch.gradients(rows, log_weights, penalty)
        if not math.isfinite(loss):
            raise InputError("training diverged; lower --lr, with a new --out")
        pushes = list(zip(step.keys, gradients, strict=True))
        if self.job.is_bounded:
            # An entity of earlier days would never grow old if being a negative renewed it.
            has_edges = degrees[:, 0] > 0
            pushes[0] = step.keys[0][has_edges], gradients[0][has_edges]
        with self.ps.grouped():
            for table, (keys, gradient) in zip(self.tables, pushes, strict=True):
                table.push_async(keys, gradient)
        return loss

    def _describe_graph(self) -> None:
        counts = self.summary()
        log.info("the graph has %s", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
        if counts.get("relations", 0) > max(counts["entities"] / 2, 100):
            log.warning(
                "there are hardly fewer relations than entities; if the second column is not the "
                "relation, add a header that names the head, the tail and any relation"
            )

    def is_tested(self, epoch: int) -> bool:
        return False  # ranking among all entities may take longer than the epoch

    def score(self, source: Source) -> Metrics:
        ps, is_test = self.ps, source is self.job.test
        is_new = is_test not in self._held_out
        if is_new:
            # The test edges never steer, so validation does not filter them out.
            lists = [files for name, files in self.true_edges.items() if is_test or name != "test"]
            true_edges = read_files(list(chain(*lists))[ps.rank :: ps.size], self.job.out)
            most = edges_to_rank(MOST_TESTED if is_test else MOST_VALIDATED, len(self.tables[0]))
            self._held_out[is_test] = HeldOut(source, self.width, most, true_edges, ps)
        held_out = self._held_out[is_test]
        metrics = held_out.metrics(Embeddings(self.model, self.tables))
        return told(metrics, held_out, source) if is_new and ps.rank == 0 else metrics

    def summary(self) -> Metrics:
        counts = {"edges": self._edges, "entities": len(self.tables[0])}
        if self.width == 3 and self.tables[1:]:
            counts["relations"] = len(self.tables[1])
        return counts

    def chosen_settings(self) -> dict[str, Any]:
        penalty = self.settings.penalty_for(len(self.tables[0]))
        return {"model": self.model, "batch_size": self._step_size, "penalty": penalty}

    def state_dict(self) -> dict[str, Any]:
        files = {name: list(map(list, files)) for name, files in self.true_edges.items()}
        return {"model": self.model, "width": self.width, "true_edges": files}

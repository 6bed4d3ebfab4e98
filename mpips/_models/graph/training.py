"""Graph embeddings: each edge must pick its tail, and its head, out of all entities.

The softmax over all entities is estimated from negatives that the edges of a batch share, so most
of a step is three matrix products.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from dataclasses import astuple, replace
from typing import Any, NamedTuple

import numpy as np

import mpips
from mpips._kernels.models.edge_batch import EdgeBatch
from mpips._models.graph.census import create_rows, take_census
from mpips._models.graph.defaults import LARGEST_STEP, defaults
from mpips._models.graph.edges import (
    READ_ROWS,
    Triples,
    read_files,
    read_triples,
    triples_of,
    write_file,
)
from mpips._models.graph.embeddings import table_names
from mpips._models.graph.held_out import HeldOut
from mpips._models.graph.inverses import share_with_inverse
from mpips._models.graph.model import GraphModel
from mpips.data import Batch, Edges, KnownIds
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.optim import Adagrad
from mpips.training import Metrics, Negatives, Run, Settings, Source, Stored, start_from_vectors

log = logging.getLogger("mpips")

_INITIAL_SIZE = 0.001
_LR_DECAY = 0.25
# Under ASP a clock tick is only a chance to save, so several steps go between two.
_STEPS_PER_TICK = 8


class _Step(NamedTuple):
    """A batch whose rows are on their way."""

    batch: EdgeBatch
    exchanges: list[mpips.Exchange]
    degrees: Any


class GraphTraining(GraphModel):
    default_epochs = 20
    tests_epoch = False  # ranking among all entities may take longer than the epoch

    @classmethod
    def format_for(cls, settings: Settings, earlier: Stored | None) -> Edges:
        format = Edges(**earlier.state["format"] if earlier else {}, keeps_names=False)
        resumes = earlier and earlier.folder.resolve() == settings.out.resolve()
        return format if resumes else replace(format, by_identity=True)

    def setup(self, run: Run) -> None:
        ps, settings = run.ps, self.settings
        self._width = self._look_at(run.data)
        self._unused = run.data.format.unused_columns(run.data.paths)
        self.folder, self.format = run.folder, replace(run.data.format, width=self._width)
        run.choose(model="complex" if self._width == 3 else "dot")
        if settings.model == "complex" and settings.dim % 2:
            raise InputError(f"--dim is {settings.dim}, but complex numbers need an even one")
        options: dict[str, Any] = {"optimizer": Adagrad(settings.lr), "init": Normal(_INITIAL_SIZE)}
        # Relations and hubs are in every step, but two workers hardly stand in each other's way.
        combine = run.workers > 2 and settings.consistency in (None, mpips.ASP())
        for name in table_names(settings.model):
            run.table(name, settings.dim, combine=combine, **options)
            options |= {"max_rows": None, "expire_after": None}  # only entities are bounded
        self._degrees = ps.table("degrees", combine=combine)
        self._held_out: dict[bool, HeldOut] = {}
        self._respells = bool(run.earlier and run.earlier.state.get("respells"))
        if run.earlier and not ps.restored:
            self._respells = self._has_other_padding(run.data)
        if self._respells:
            known = KnownIds(self.tables, self.vector_tables)
            run.data.format = run.training.format = replace(run.data.format, known=known)

        self.true_edges = self._files_in(run.earlier) if run.earlier else {}
        if run.earlier and not ps.restored:
            self._take_over_edges(run.earlier)
        # Rows that are set aside are among the training edges.
        for role, source in ("valid", not run.valid_rows and run.valid), ("test", run.test):
            self.true_edges.pop(role, None)
            if source:
                self._keep_edges(role, source)
        if "train" in self.true_edges:
            self._choose()

    def keys_by_table(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        for batch, _ in super().keys_by_table():
            edges = batch.keys.reshape(-1, self._width)
            yield batch, {"entities": edges[:, [0, -1]].ravel()}

    def _look_at(self, data: Source) -> int:
        """Return how many ids an edge has, and tell how the first one was read."""
        first = next(data.read_as(replace(data.format, keeps_names=True)).read(1), None)
        if first is None:
            raise InputError(f"there is nothing to train on in {data}")
        ids = first.kept.to_pylist()[0]
        if self.run.ps.rank == 0:
            log.info("the first edge: %s", ", ".join(f"{role} {ids[role][:60]!r}" for role in ids))
        return len(ids)

    def _has_other_padding(self, data: Source) -> bool:
        written, meant = (next(it.read(READ_ROWS)) for it in (data, self._edges_in(data)))
        self.run.ps.barrier()  # no worker writes while another looks
        return KnownIds.are_meant([(written.keys, meant.keys)])

    def _take_over_edges(self, earlier: Stored) -> None:
        """Copy the true edges of the run that this one continues, whose folder may then go."""
        ps, entities, old = self.run.ps, self.embeddings.entities, self.true_edges
        self.true_edges = {}
        for role in sorted({role.removeprefix("earlier ") for role in old}):
            files = old.get(role, []) + old.get(f"earlier {role}", [])
            blocks = read_files(earlier.folder, files, (ps.rank, ps.size))
            # An edge goes with the row of either end, so a bounded run's edges are bounded too.
            kept = (edges[entities.contains(edges[:, ::2]).all(axis=1)] for edges in blocks)
            own = write_file(self.folder, f"earlier-{role}-{ps.rank:05d}", self._width, kept)
            self.true_edges[f"earlier {role}"] = ps.comm.allgather(own)

    def _keep_edges(self, role: str, source: Source) -> None:
        """Write held-out edges to a file that is named for what they are."""
        file = None
        if self.run.ps.rank == 0:
            edges = read_triples(self._edges_in(source))
            file = write_file(self.folder, f"held-out-{source.digest()}", self._width, edges)
        self.true_edges[role] = [self.run.ps.comm.bcast(file)]

    def _choose(self) -> None:
        run, ps, counts = self.run, self.run.ps, self._counts()
        entities, with_inverse = int(ps.allreduce(counts["entities"], "max")), None
        if self._width == 3 and self.format.by_identity and run.valid_rows:
            own = read_files(self.folder, self.true_edges["train"], (ps.rank, ps.size))
            with_inverse = share_with_inverse(ps, own, counts["edges"])
        if ps.rank == 0:
            log.info("the graph has %s", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
            if counts.get("relations", 0) > max(entities / 2, 100):
                log.warning(
                    "there are hardly fewer relations than entities; if the second column is not "
                    "the relation, add a header that names the head, the tail and any relation"
                )
        run.choose(**defaults(counts["edges"], entities, with_inverse, run.workers, run.is_async))
        by_pair = self.settings.split_by == "pair"
        self.format = replace(self.format, by_pair=by_pair)
        run.training.format = replace(run.training.format, by_pair=by_pair)

    def start(self, old: Stored | None) -> None:
        if old:
            if (model := getattr(old.settings, "model", None)) not in (None, self.settings.model):
                raise InputError(
                    f"{old.folder} has --model {model}, and this run {self.settings.model}"
                )
            self.run.copy_tables(old, table_names(self.settings.model))
        if "train" in self.true_edges:  # or else it follows the census, which finds the entities
            self._start_from_vectors()

    def _start_from_vectors(self) -> None:
        if path := self.settings.init_vectors:
            tables, skip = self.embeddings.tables, self.settings.skip_bad_lines
            start_from_vectors(self.run.ps, path, tables, self.format.keys_of, 0, skip)

    def reset(self) -> None:
        # The rows come back at once, since a save drops the names of keys that have none.
        ps, tables = self.run.ps, self.embeddings.tables
        shares = [[keys for keys, _ in table.scan((ps.rank, ps.size))] for table in tables]
        ps.barrier()
        for table, share in zip(tables, shares, strict=True):
            for keys in share:
                table.delete(keys)
                create_rows(table, keys)
        ps.barrier()

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        run, settings, tables = self.run, self.settings, self.embeddings.tables
        if "train" not in self.true_edges:
            known = run.data.format.known
            data = run.data.read_as(replace(self.format, keeps_names=True, known=known))
            files = yield from take_census(run, data, tables, self._degrees)
            self._start_from_vectors()
            self.true_edges["train"] = files
            self._choose()
        for table in tables:
            table.set_lr(settings.lr / (1 + _LR_DECAY * epoch))
        random = np.random.default_rng([run.ps.seed, run.ps.rank, run.ps.step])
        self._negatives = Negatives(tables[0], self._degrees, settings.negatives, random)
        size = _STEPS_PER_TICK * (run.given.batch_size or LARGEST_STEP) if run.is_async else None
        for batch in run.batches(epoch, size):
            yield len(batch), self.step(batch)

    def step(self, batch: Batch) -> float:
        """Take the steps between two clock ticks."""
        parts = np.array_split(triples_of(batch), math.ceil(len(batch) / self.settings.batch_size))
        steps = self.run.fetch_ahead(parts, self._fetch, stale=self.settings.prefetch)
        return sum(self._descend(step) for _, step in steps) / 2

    def _fetch(self, edges: Triples) -> _Step:
        batch = EdgeBatch(self.settings.model, edges, self._negatives.draw())
        tables = self.embeddings.tables
        keys = [batch.entity_keys, batch.relation_keys, batch.relation_keys][: len(tables)]
        with self.run.ps.grouped():
            exchanges = [table.exchange(own) for table, own in zip(tables, keys, strict=True)]
            return _Step(batch, exchanges, self._degrees.pull_async(batch.entity_keys))

    def _descend(self, step: _Step) -> float:
        rows = [exchange.wait() for exchange in step.exchanges]
        log_weights = self._negatives.log_weights(degrees := step.degrees.wait())
        loss, gradients = step.batch.gradients(rows, log_weights, self.settings.penalty)
        if not math.isfinite(loss):
            raise InputError("training diverged; lower --lr, with a new --out")
        # An entity of earlier days would never grow old if being a negative renewed it.
        is_bounded = self.settings.max_rows or self.settings.expire_after
        with self.run.ps.grouped():
            step.exchanges[0].push(gradients[0], degrees[:, 0] > 0 if is_bounded else None)
            for exchange, gradient in zip(step.exchanges[1:], gradients[1:], strict=True):
                exchange.push(gradient)
        return loss

    def evaluate(self, source: Source, ps: mpips.Worker | None = None) -> Metrics:
        if ps is None:
            return super().evaluate(source)
        is_test = source is self.run.test
        if is_test in self._held_out:
            return self._held_out[is_test].metrics(self.embeddings)
        self._held_out[is_test], metrics = self._first_ranking(source, ps, is_test)
        return metrics

    def summary(self) -> Metrics:
        return self._counts() | ({"unused_columns": self._unused} if self._unused else {})

    def _counts(self) -> Metrics:
        entities, *relations = self.embeddings.tables
        counts = {
            "edges": sum(f.edges for f in self.true_edges["train"]),
            "entities": len(entities),
        }
        if self._width == 3 and relations:
            counts["relations"] = len(relations[0])
        return counts

    def state_dict(self) -> dict[str, Any]:
        format = {name: getattr(self.format, name) for name in ("width", "version", "by_identity")}
        files = {role: [[*astuple(f)] for f in files] for role, files in self.true_edges.items()}
        return {"format": format, "true_edges": files, "respells": self._respells}

"""Graph embeddings: each edge must pick its tail, and its head, out of all entities.

The softmax over all entities is estimated from negatives that the edges of a batch share, so most
of a step is three matrix products.
"""

import math
from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import cache
from typing import Any

import numpy as np

import mpips
from mpips._kernels.models.edge_batch import EdgeBatch
from mpips._models.graph import census, edges
from mpips._models.graph.defaults import LARGEST_STEP, defaults
from mpips._models.graph.held_out import HeldOut
from mpips._models.graph.model import GraphModel
from mpips.data import Batch
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.optim import Adagrad
from mpips.training import Metrics, Negatives, Run, Source, Stored

_INITIAL_SIZE = 0.001
_LR_DECAY = 0.25
# Under ASP a clock tick is only a chance to save, so several steps go between two.
_STEPS_PER_TICK = 8


class GraphTraining(GraphModel):
    default_epochs = 20
    tests_epoch = False  # ranking among all entities may take longer than the epoch

    def setup(self, run: Run) -> None:
        ps, settings, data = run.ps, self.settings, run.data
        first = data.read_as(replace(data.format, keeps_names=True)).head(1)
        ids = first.kept.to_pylist()[0]
        self.log.info("the first edge: %s", ", ".join(f"{role} {ids[role][:60]!r}" for role in ids))
        self._unused = data.format.unused_columns(data.paths)
        run.choose(model="complex" if len(ids) == 3 else "dot")
        if settings.model == "complex" and settings.dim % 2:
            raise InputError(f"--dim is {settings.dim}, but complex numbers need an even one")
        options: dict[str, Any] = {"optimizer": Adagrad(settings.lr), "init": Normal(_INITIAL_SIZE)}
        combine = run.combines and run.is_async  # relations and hubs are in every step
        self.name_tables()
        for name in self.table_names:
            run.table(name, settings.dim, combine=combine, **options)
            options |= {"max_rows": None, "expire_after": None}  # only entities are bounded
        self._degrees = ps.table("degrees", combine=combine)
        self._held_out = cache(lambda source: HeldOut(self, source, ps, source is run.test))
        self.open_inputs(run, run.earlier)
        self.folder, self.format = run.folder, replace(self.format, width=len(ids))

        self.true_edges = edges.files_in(run.earlier) if run.earlier else {}
        if run.earlier and not run.resumed:
            self._take_over_edges(run.earlier)
        # Rows that are set aside are among the training edges.
        for role, source in ("valid", not run.valid_rows and run.valid), ("test", run.test):
            self.true_edges.pop(role, None)
            if source:
                self._keep_edges(role, source)
        if "train" in self.true_edges:
            self._choose()

    def keys_by_table(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        return ((it, {"entities": self.ids_in(it)[0]}) for it, _ in super().keys_by_table())

    def _take_over_edges(self, earlier: Stored) -> None:
        """Copy the true edges of the run that this one continues, whose folder may then go."""
        ps, width, old, self.true_edges = self.run.ps, self.format.width, self.true_edges, {}
        for role in sorted({role.removeprefix("earlier ") for role in old}):
            files = old.get(role, []) + old.get(f"earlier {role}", [])
            blocks = edges.read_files(earlier.folder, files, ps)
            # An edge goes with the row of either end, so a bounded run's edges are bounded too.
            kept = (some[self.entities.contains(some[:, ::2]).all(axis=1)] for some in blocks)
            own = edges.write_file(self.folder, f"earlier-{role}-{ps.rank:05d}", width, kept)
            self.true_edges[f"earlier {role}"] = ps.comm.allgather(own)

    def _keep_edges(self, role: str, source: Source) -> None:
        """Write held-out edges to a file that is named for what they are."""
        file, width = None, self.format.width
        if self.run.ps.rank == 0:
            blocks = edges.read_triples(source.read_as(self.format))
            file = edges.write_file(self.folder, f"held-out-{source.digest()}", width, blocks)
        self.true_edges[role] = [self.run.ps.comm.bcast(file)]

    def _choose(self) -> None:
        run, ps, counts = self.run, self.run.ps, self._counts()
        entities, with_inverse = int(ps.allreduce(counts["entities"], "max")), None
        if self.format.width == 3 and self.format.by_identity and run.valid_rows:
            own = edges.read_files(self.folder, self.true_edges["train"], ps)
            with_inverse = census.share_with_inverse(ps, own, counts["edges"])
        self.log.info("the graph has %s", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
        if counts.get("relations", 0) > max(entities / 2, 100):
            self.log.warning(
                "there are hardly fewer relations than entities; if the second column is not "
                "the relation, add a header that names the head, the tail and any relation"
            )
        run.choose(**defaults(counts["edges"], entities, with_inverse, run.workers, run.is_async))
        by_pair = self.settings.split_by == "pair"
        self.format = replace(self.format, by_pair=by_pair)
        run.training.format = replace(run.training.format, by_pair=by_pair)

    def start(self, old: Stored | None) -> None:
        ours = self.settings.model
        if old and (theirs := getattr(old.settings, "model", None)) not in (None, ours):
            raise InputError(f"{old.folder} has --model {theirs}, and this run {ours}")
        super().start(old)
        if "train" in self.true_edges:  # or else it follows the census, which finds the entities
            self.start_from_vectors(self.table_names)

    def reset(self) -> None:
        # The rows come back at once, since a save drops the names of keys that have none.
        ps, tables = self.run.ps, self.tables.values()
        shares = [[keys for keys, _ in table.scan((ps.rank, ps.size))] for table in tables]
        ps.barrier()
        for table, share in zip(tables, shares, strict=True):
            for keys in share:
                table.delete(keys)
                census.create_rows(table, keys)
        ps.barrier()

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        run, settings = self.run, self.settings
        if "train" not in self.true_edges:
            known = run.data.format.known
            data = run.data.read_as(replace(self.format, keeps_names=True, known=known))
            files = yield from census.take_census(run, data, self._degrees)
            self.start_from_vectors(self.table_names)
            self.true_edges["train"] = files
            self._choose()
        for table in self.tables.values():
            table.set_lr(settings.lr / (1 + _LR_DECAY * epoch))
        random = np.random.default_rng([run.ps.seed, run.ps.rank, run.ps.step])
        self._negatives = Negatives(self.entities, self._degrees, settings.negatives, random)
        size = _STEPS_PER_TICK * (run.given.batch_size or LARGEST_STEP) if run.is_async else None
        for batch in run.batches(epoch, size):
            yield len(batch), self.step(batch)

    def step(self, batch: Batch) -> float:
        """Take the steps between two clock ticks."""
        count = math.ceil(len(batch) / self.settings.batch_size)
        parts = np.array_split(edges.triples_of(batch), count)
        steps = self.run.fetch_ahead(parts, self._fetch, stale=self.settings.prefetch)
        return sum(self._descend(*fetched) for _, fetched in steps) / 2

    def _fetch(self, some: edges.Triples) -> tuple[EdgeBatch, list[Any], Any]:
        batch = EdgeBatch(self.settings.model, some, self._negatives.draw())
        keys = batch.entity_keys, batch.relation_keys, batch.relation_keys
        exchanges = [it.exchange(own) for it, own in zip(self.tables.values(), keys, strict=False)]
        return batch, exchanges, self._degrees.pull_async(batch.entity_keys)

    def _descend(self, batch: EdgeBatch, exchanges: list[Any], pulled_degrees: Any) -> float:
        rows, degrees = [exchange.wait() for exchange in exchanges], pulled_degrees.wait()
        log_weights = self._negatives.log_weights(degrees)
        loss, gradients = batch.gradients(rows, log_weights, self.settings.penalty)
        if not math.isfinite(loss):
            raise InputError("training diverged; lower --lr, with a new --out")
        # An entity of earlier days would never grow old if being a negative renewed it.
        is_bounded = self.settings.max_rows or self.settings.expire_after
        with self.run.ps.grouped():
            exchanges[0].push(gradients[0], degrees[:, 0] > 0 if is_bounded else None)
            for exchange, gradient in zip(exchanges[1:], gradients[1:], strict=True):
                exchange.push(gradient)
        return loss

    def evaluate(self, source: Source, ps: "mpips.Worker | None" = None) -> Metrics:
        if "train" not in self.true_edges:
            raise InputError(
                f"the run in {self.folder} stopped before it had read its edges; resume it"
            )
        held_out = self._held_out(source) if ps else HeldOut(self, source, None, is_test=True)
        return held_out.metrics()

    def summary(self) -> Metrics:
        return self._counts() | ({"unused_columns": self._unused} if self._unused else {})

    def _counts(self) -> Metrics:
        counts = {"edges": sum(file.edges for file in self.true_edges["train"])}
        sides = self.id_tables[: self.format.width - 1]  # a plain graph has no relations to count
        return counts | {name: len(self.tables[name]) for name in sides}

    def state_dict(self) -> dict[str, Any]:
        files = {role: [[*astuple(f)] for f in files] for role, files in self.true_edges.items()}
        return super().state_dict() | {"true_edges": files}

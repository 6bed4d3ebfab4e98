"""``mpips train --plan``: what a job of a given size would need. It sets the model up, no more."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpips
from mpips._cli.key_growth import KeyGrowth, bytes_a_name
from mpips._files import scratch_folder
from mpips._launch.roles import assign_roles
from mpips._launch.start import DATA_MEMORY_SHARE
from mpips._launcher import start_mpi
from mpips._store.memory import MEMORY_SHARE
from mpips._transport.roles import Roles
from mpips._units import format_bytes
from mpips.errors import InputError
from mpips.training import Model
from mpips.training import _ranks as ranks
from mpips.training._plan import Plan
from mpips.training._setup import set_up
from mpips.training._training import prepare

_MOST_RANKS = 1 << 20
# As the manual says: architecture.md under "Storage", and checkpoints.md under "Names".
_LOWEST_FILL, _WIDEST_ROW_IN_A_SLOT = 0.52, 40
_NAMES_OF_A_WORKER, _TO_MERGE_A_NAME, _BESIDE_A_SAVED_NAME = 48 << 20, 16, 17
_CACHED_ENTRY = 12  # a key and a value


def describe_job(plan: Plan, size: str) -> list[str]:
    """Return the lines to print, on one rank. Collective."""
    match = re.fullmatch(r"(\d{1,9})\s*[x*]\s*(\d{1,9})", size.strip().lower())
    nodes, each = map(int, match.groups()) if match else (0, 0)
    if not 0 < nodes * each <= _MOST_RANKS:
        raise InputError(
            f"--plan is {size!r}; give the nodes and the ranks of each, such as 100x32, "
            f"for at most {_MOST_RANKS:,} ranks in all"
        )
    roles = assign_roles(
        [rank // each for rank in range(nodes * each)], plan.settings.servers, True
    )
    shared, settings = start_mpi().size > 1, plan.settings
    plan.workers = len(roles.workers)
    with ExitStack() as cleanup:
        settings.out = ranks.on_first(lambda: scratch_folder(cleanup, shared))
        record, old, _ = prepare(plan)

        def measure(ps: mpips.Worker) -> list[str]:
            before = [rank["peak_memory"] for rank in ps.usage()]
            model = set_up(ps, plan, record)
            held = sum(rank["peak_memory"] for rank in ps.usage()) - sum(before)
            if type(model).steps is Model.steps:
                model.run._batch_size()
            stored = {table.name: len(table) for table in model.run._sparse_tables()}
            rows = model.run.rows
            return [] if ps.rank else list(_lines(model, stored, rows, roles, max(before), held))

        lines = mpips.run(measure, servers="colocated", seed=settings.seed, continue_from=old)
    return lines or []


def _lines(
    model: Model, stored: dict[str, int], rows: int, roles: Roles, fixed_bytes: int, held: int
) -> Iterator[str]:
    """Every rank takes ``fixed_bytes``. Set-up has ``stored`` keys, and ``held`` bytes of data."""
    run, nodes, batch_size = model.run, roles.node_count, model.settings.batch_size
    workers = max(map(len, roles.workers_by_node.values()))
    growth = KeyGrowth(model, rows, batch_size or 1, workers)
    yield f"job: {nodes:,} nodes, {len(roles.workers):,} workers, {len(roles.servers):,} servers"
    yield f"rows: about {rows:,}"
    keys = {name: max(count, growth.distinct(name)) for name, count in stored.items()}
    specs: dict[str, Any] = {name: table._spec for name, table in run.tables.items()}
    keys = {name: min(count, specs[name].max_rows or count) for name, count in keys.items()}
    source = "" if growth.is_whole else f", extrapolated from the first {growth.rows:,} rows"
    listed = ", ".join(f"{count:,} in {name}" for name, count in keys.items() if count > 1)
    yield f"distinct keys: {listed or 'none'}{source}"

    arrays = sum(
        spec.size * spec.dtype.itemsize * (1 + spec.state_dim)
        for name, spec in specs.items()
        if name not in keys
    )
    widths = {name: specs[name].record.itemsize for name in keys}
    tables = arrays + sum(count * _in_memory(widths[name]) for name, count in keys.items())
    name_bytes = bytes_a_name(run.data) if growth.rows else 0
    named = max(keys.values(), default=0) if name_bytes else 0
    # A worker pulls all of a trained table that the input's keys do not index, such as a layer.
    dense = [name for name in keys if specs[name].optimizer and not growth.distinct(name)]
    of_a_worker = growth.step_bytes(widths) + sum(keys[name] * widths[name] for name in dense)
    parts = {
        "tables": tables / nodes,
        "names": (named * _TO_MERGE_A_NAME / nodes + workers * _NAMES_OF_A_WORKER) * bool(named),
        "ranks": len(roles.nodes) // nodes * fixed_bytes + workers * of_a_worker,
        "data": held / nodes,
    }
    needed = max(sum(parts.values()), parts["tables"] / MEMORY_SHARE)
    shown = ", ".join(f"{name} {format_bytes(size)}" for name, size in parts.items())
    yield f"memory of a node: {format_bytes(math.ceil(needed))} ({shown})"
    if batch_size:
        cache = format_bytes(math.ceil(growth.entries_a_row * rows * _CACHED_ENTRY / nodes))
        yield f"cache of parsed rows: {cache} more, up to {DATA_MEMORY_SHARE:.0%} of a node"
    saved = arrays + sum(count * (8 + widths[name]) for name, count in keys.items())
    yield f"checkpoint: {format_bytes(saved + named * (name_bytes + _BESIDE_A_SAVED_NAME))}"
    if not batch_size:
        yield "batch size: none, since a step takes a share of all rows"
        return
    yield f"batch size: {batch_size:,}"
    asked = sum(growth.in_a_step(name, specs[name].combine) for name in keys)
    yield f"keys a request: {np.ceil(asked / nodes):,.0f}" + " (one node sends none)" * (nodes == 1)


def _in_memory(width: int) -> float:
    """Return the bytes of a row in a shard, just after the shard has grown."""
    if width <= _WIDEST_ROW_IN_A_SLOT:
        return (8 + width) / _LOWEST_FILL
    return 16 / _LOWEST_FILL + width

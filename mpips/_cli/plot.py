"""``mpips plot``."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mpips
from mpips._cli import values
from mpips._files import RunFiles, output_file
from mpips.errors import CheckpointError, InputError
from mpips.training import _ranks as ranks
from mpips.training import _reports as reports

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NOT_METRICS = ("epoch", "rows_seen", "seconds", "valid", "test")
_MOST_BARS, _MOST_NAMED = 48, 8
_TIME_COLORS = {
    "reading": "#8c6bb1",
    "computing": "#2b8cbe",
    "communicating": "#fdae6b",
    "saving": "#74c476",
    "waiting": "#d9d9d9",
}


@dataclass
class Curves:
    name: str
    color: str
    epochs: list[dict[str, Any]]
    summary: dict[str, Any]  # empty until the run has finished

    def column(self, name: str) -> list[Any]:
        group, _, key = name.rpartition(" ")
        return [((epoch.get(group) or {}) if group else epoch).get(key) for epoch in self.epochs]

    def qualities(self) -> list[str]:
        """Return the names of its curves, the one that says most first."""
        names = dict.fromkeys(name for epoch in self.epochs for name in epoch)
        own = [name for name in names if name not in _NOT_METRICS][:1]
        criterion = self.summary.get("validation", {}).get("criterion")
        held_out = []
        for rows in ("valid", "test"):
            scores: dict[str, Any] = next(
                (epoch[rows] for epoch in self.epochs if rows in epoch), {}
            )
            numbers = [name for name, value in scores.items() if isinstance(value, float)]
            held_out += [f"{rows} {name}" for name in numbers if name == (criterion or numbers[0])]
        # A solver's own measure says more than test scores, which it takes only now and then.
        return held_out + own if "valid" in names or own == ["loss"] else own + held_out


@click.command(epilog="\b\nExample:\n  mpips plot run-bsp run-ssp --out compare.png")
@click.argument("directories", metavar="DIR...", nargs=-1, required=True, type=values.RUN_FOLDER)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Image to write: .png, .svg or .pdf.  [default: plot.png in the first DIR]",
)
def plot(directories: tuple[Path, ...], out: Path | None) -> None:
    """Draw runs: quality, throughput, load per server, staleness and time."""
    ranks.on_first(lambda: _draw([_read(*pair) for pair in enumerate(directories)], out))


def _read(index: int, directory: Path) -> Curves:
    if not (epochs := reports.read_metrics(directory)):
        raise InputError(
            f"{directory} has no finished epoch in {reports.METRICS}; "
            "give the --out folder of `mpips train`"
        )
    summary = reports.read_summary(directory) or {}
    return Curves(str(directory), f"C{index % 10}", epochs, summary)


def _draw(runs: list[Curves], out: Path | None) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with rc_context(style):
        figure = Figure(figsize=(13, 10), layout="constrained")
        panels = list(figure.subplot_mosaic("abc;def;ggg").values())
        finished = [run for run in runs if run.summary]
        _quality(panels[0], runs)
        _throughput(panels[1], runs)
        for draw, axes in zip(
            (_time, _keys, _traffic, _staleness, _ranks), panels[2:], strict=True
        ):
            draw(axes, finished)
            if not axes.has_data():
                note = "none recorded" if finished else "shown once a run has finished"
                axes.text(0.5, 0.5, note, ha="center", color="gray", transform=axes.transAxes)
                axes.set(xticks=[], yticks=[])
        handles = [Patch(color=run.color) for run in runs]
        figure.legend(handles, [run.name for run in runs], loc="outside upper center", ncols=4)
        _save(figure, runs, out)


def _save(figure: Figure, runs: list[Curves], out: Path | None) -> None:
    if out is None:
        with RunFiles(runs[0].name).write("plot.png") as file:
            figure.savefig(file, dpi=110, format="png", metadata={"Software": "mpips"})
    else:
        with output_file(out, _inputs_of(runs)) as partial:
            try:
                figure.savefig(partial, dpi=110, format=out.suffix[1:] or "png")
            except ValueError as error:
                raise InputError(f"cannot write {out}: {error}") from None
    click.echo(f"wrote {out or Path(runs[0].name, 'plot.png')}")


def _inputs_of(runs: list[Curves]) -> Iterator[str]:
    for run in runs:
        with suppress(CheckpointError):  # it has not saved yet
            yield from mpips.load(run.name)._input_files()


def _line(axes: Axes, run: Curves, heights: list[Any], label: str | None = None) -> None:
    points = [
        point for point in zip(run.column("seconds"), heights, strict=True) if None not in point
    ]
    marker = "o" if len(points) <= 30 else ""
    axes.plot(*zip(*points, strict=True), color=run.color, marker=marker, ms=4, label=label)


def _quality(axes: Axes, runs: list[Curves]) -> None:
    curves = [run.qualities() or ["loss"] for run in runs]
    shared = [name for name in curves[0] if all(name in own for own in curves)]
    for run, own in zip(runs, curves, strict=True):
        name = (shared or own)[0]
        _line(axes, run, heights := run.column(name), name)
        if name.startswith("valid") and (best := run.summary.get("best_epoch")):
            axes.plot(run.column("seconds")[best - 1], heights[best - 1], "k*", ms=12)
    if not shared:
        axes.legend()
    label = shared[0].replace("_", " ").replace("valid ", "validation ") if shared else ""
    axes.set(title="Quality", xlabel="seconds", ylabel=label, xlim=0)


def _throughput(axes: Axes, runs: list[Curves]) -> None:
    import numpy as np

    for run in runs:
        rows, seconds = (np.diff([0, *run.column(name)]) for name in ("rows_seen", "seconds"))
        _line(axes, run, list(rows / seconds))
    axes.set(title="Throughput of each epoch", xlabel="seconds", ylabel="rows a second", xlim=0)
    _count_from_zero(axes)


def _bars(axes: Axes, runs: list[Curves], heights: list[list[float]]) -> None:
    """Draw each run's heights at 0, 1, 2, ..., side by side."""
    width = 0.8 / max(len(runs), 1)
    for index, (run, own) in enumerate(zip(runs, heights, strict=True)):
        if not any(own):
            continue
        if sum(map(len, heights)) > _MOST_BARS:
            axes.plot(own, color=run.color, drawstyle="steps-mid")
        else:
            places = [place - 0.4 + (index + 0.5) * width for place in range(len(own))]
            axes.bar(places, own, width, color=run.color)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    _count_from_zero(axes)


def _count_from_zero(axes: Axes) -> None:
    from matplotlib.ticker import EngFormatter

    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    if axes.get_ylim()[1] > 1000:
        axes.yaxis.set_major_formatter(EngFormatter())


def _shares(counts: list[float]) -> list[float]:
    total = sum(counts) or 1
    return [100 * count / total for count in counts]


def _time(axes: Axes, runs: list[Curves]) -> None:
    kinds = ["computing", "communicating", "waiting"]
    seconds = [[run.summary["stats"]["seconds"][kind] for kind in kinds] for run in runs]
    _bars(axes, runs, list(map(_shares, seconds)))
    axes.set_xticks(range(len(kinds)), kinds)
    axes.set(title="Where the time went", ylabel="% of the workers' time")


def _ranks(axes: Axes, runs: list[Curves]) -> None:
    """Draw the first run that has recorded its ranks."""
    import numpy as np

    run = next((run for run in runs if run.summary.get("ranks")), None)
    axes.set(title=f"Time of each rank{f' of {run.name}' if run else ''}", xlabel="rank")
    if run is None:
        return
    ranks = run.summary["ranks"]
    edges, below = np.arange(len(ranks) + 1) - 0.5, np.zeros(len(ranks))
    for kind, color in _TIME_COLORS.items():
        above = below + [rank["seconds"][kind] for rank in ranks]
        axes.stairs(above, edges, baseline=below, fill=True, color=color, label=kind)
        below = above
    for rank in [rank for rank in ranks if rank.get("straggler")][:_MOST_NAMED]:
        place = rank["rank"], below[rank["rank"]]
        axes.annotate(
            f"straggler on {rank['host']}\n\N{BLACK DOWN-POINTING TRIANGLE}",
            place,
            ha="center",
            va="bottom",
            color="firebrick",
        )
    axes.set(ylabel="seconds", xlim=(edges[0], edges[-1]), ylim=(0, 1.25 * below.max()))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _keys(axes: Axes, runs: list[Curves]) -> None:
    tables = [run.summary["keys_per_server"].values() for run in runs]
    _bars(axes, runs, [list(map(sum, zip(*sizes, strict=True))) for sizes in tables])
    axes.set(title="Keys per server", xlabel="server", ylabel="keys stored")


def _traffic(axes: Axes, runs: list[Curves]) -> None:
    # Keys, unlike bytes, also count for a server that is reached through shared memory.
    servers = [run.summary["stats"]["servers"] for run in runs]
    moved = [[each["keys_pulled"] + each["keys_pushed"] for each in own] for own in servers]
    _bars(axes, runs, moved)
    axes.set(title="Traffic per server", xlabel="server", ylabel="keys pulled and pushed")


def _staleness(axes: Axes, runs: list[Curves]) -> None:
    _bars(axes, runs, [_shares(run.summary["stats"]["staleness"]) for run in runs])
    axes.set(title="Staleness", xlabel="others' pushes since the last pull", ylabel="% of pushes")

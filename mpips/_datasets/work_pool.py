"""The scheduler's record of a dataset: which rows of which epoch are still to be read."""

import os
from dataclasses import dataclass, field
from typing import Any

from mpips._datasets import layout
from mpips._datasets.spans import OPEN_END, Mark, Piece, Span
from mpips._datasets.work_queues import InputStreams, WorkQueues
from mpips._kernels.readers.shuffle import permutation
from mpips._transport.messages import CloseEpoch, LeaveEpoch, TakePiece
from mpips.data.files.file import File, TextOptions
from mpips.errors import CheckpointError

_START_AFRESH = "resume with the same input, or start a new run in another folder"


@dataclass
class _Epoch:
    queues: WorkQueues
    reading: set[int] = field(default_factory=set)
    entered: set[int] = field(default_factory=set)
    # For each closing barrier so far, whether rows were handed over after it.
    verdicts: list[bool] = field(default_factory=list)
    closed: bool = False


class WorkPool:
    """Hands out the pieces of one dataset."""

    def __init__(
        self,
        name: str,
        description: dict[str, Any],
        workers: int,
        seed: int,
        saved: dict[str, Any] | None,
    ) -> None:
        self._description, self._workers, self._seed = description, workers, seed
        self._layouts: dict[int, InputStreams] = {}
        self._epochs: dict[int, _Epoch] = {}
        self._finished: set[int] = set()
        self._retired: set[int] = set()
        self._mixed = "text_sizes" in description
        if saved is not None:
            _check_same_input(name, saved, description)
            self._restore(saved)

    def answer(self, request: TakePiece | LeaveEpoch | CloseEpoch) -> Piece | bool | None:
        if isinstance(request, TakePiece):
            return self._take(request)
        if isinstance(request, CloseEpoch):
            return self._has_rows_left(request)
        self._leave(request)
        return None

    def _take(self, request: TakePiece) -> Piece | None:
        worker, state = request.worker, self._open(request.epoch)
        if state is None:
            return None
        state.entered.add(worker)
        state.reading.add(worker)
        queues = state.queues
        if request.learned is not None:
            queues.streams.learn(*request.learned)
        span = queues.take(worker, request.least, request.may_steal)
        plan = queues.streams.workers, self._mixed
        return span and Piece(span, *plan, self._seed, queues.progress(worker))

    def _leave(self, request: LeaveEpoch) -> None:
        worker, mark = request.worker, Mark(*request.position)
        if state := self._open(mark.epoch):
            state.reading.discard(worker)
            kept = [] if request.ordered else state.queues.remaining(worker, mark)
            state.queues.replace(worker, kept)

    def _has_rows_left(self, request: CloseEpoch) -> bool:
        """There are if a worker has left some behind. All workers get the same answer."""
        state = self._open(request.epoch)
        if state is None:
            return False
        if len(state.verdicts) < request.barriers:
            state.verdicts.append(self._hand_over(state, request.ordered))
        if not state.verdicts[-1]:
            self._close(request.epoch, state)
        return state.verdicts[-1]

    def retire(self, worker: int, position: list[int] | None) -> None:
        """Take back what a worker whose function has returned did not consume."""
        self._retired.add(worker)
        for epoch, state in self._epochs.items():
            state.queues.replace(worker, self._remaining(epoch, worker, position))
            state.reading.discard(worker)

    def snapshot(self, positions: dict[int, list[int] | None]) -> dict[str, Any]:
        """Return what to save, given each worker's ``Dataset._position()``."""
        finished, unfinished = set(self._finished), []
        for epoch, state in self._epochs.items():
            shares = [
                [list(span) for span in self._remaining(epoch, worker, positions.get(worker))]
                for worker in range(self._workers)
            ]
            if any(shares):
                planned_for = state.queues.streams.workers
                unfinished.append({"epoch": epoch, "layout": planned_for, "shares": shares})
            else:
                finished.add(epoch)
        return {
            "version": layout.VERSION,
            "input": self._description,
            "mixed": self._mixed,
            "seed": self._seed,
            "finished": sorted(finished),
            "unfinished": unfinished,
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        self._seed, self._finished = saved["seed"], set(saved["finished"])
        self._mixed = saved.get("mixed", False)
        for record in saved["unfinished"]:
            streams = self._streams(record["layout"])
            shares = [[Span(*span) for span in share] for share in record["shares"]]
            if len(shares) != self._workers:
                shares = streams.divide([span for share in shares for span in share], self._workers)
            self._epochs[record["epoch"]] = _Epoch(WorkQueues(streams, shares))

    def _streams(self, workers: int) -> InputStreams:
        if workers not in self._layouts:
            streams = streams_of(self._description, workers, self._mixed)
            self._layouts[workers] = InputStreams(streams, workers)
        return self._layouts[workers]

    def _open(self, epoch: int) -> _Epoch | None:
        """Return the state of ``epoch``, starting it if need be, or None once it is over."""
        if epoch in self._finished:
            return None
        if epoch not in self._epochs:
            streams = self._streams(self._workers)
            # The same streams in every epoch, so that each worker finds its chunks already parsed.
            shares = layout.balance([stream.weight for stream in streams.streams], self._workers)
            if self._description["shuffle"]:
                seed = (self._seed + epoch) % 2**64
                shares = [[share[i] for i in permutation(len(share), seed)] for share in shares]
            queues = WorkQueues(
                streams, [[Span(i, 0, OPEN_END) for i in share] for share in shares]
            )
            for worker in self._retired:
                queues.replace(worker, queues.remaining(worker, None))
            self._epochs[epoch] = _Epoch(queues)
        return None if self._epochs[epoch].closed else self._epochs[epoch]

    def _remaining(self, epoch: int, worker: int, position: list[int] | None) -> list[Span]:
        state = self._epochs[epoch]
        mark = None
        if worker in state.reading and position is not None and position[0] == epoch:
            mark = Mark(*position)
        return state.queues.remaining(worker, mark)

    def _hand_over(self, state: _Epoch, ordered: bool) -> bool:
        # Workers that stop together at some step must find their own rows when they resume, or
        # the run would not repeat.
        givers = set(range(self._workers)) - (state.entered if ordered else state.reading)
        queues = state.queues
        spans = [span for worker in sorted(givers) for span in queues.remaining(worker, None)]
        if not spans or not state.reading:
            return False
        for worker in givers:
            queues.replace(worker, [])
        shares = queues.streams.divide(spans, len(state.reading))
        for worker, share in zip(sorted(state.reading), shares, strict=True):
            queues.replace(worker, share)
        return True

    def _close(self, epoch: int, state: _Epoch) -> None:
        """End an epoch; only rows that retired workers left remain, for a resumed job."""
        state.closed = True
        state.reading.clear()
        for worker in set(range(self._workers)) - self._retired:
            state.queues.replace(worker, [])
        if not any(state.queues.remaining(worker, None) for worker in self._retired):
            del self._epochs[epoch]
            self._finished.add(epoch)


def streams_of(description: dict[str, Any], workers: int, mixed: bool) -> list[layout.InputStream]:
    """Return the streams that a described dataset has when planned for ``workers``."""
    if table := description.get("table"):
        return layout.plan_table_streams(workers, description["shuffle"], **table)
    options = TextOptions(encoding=description.get("encoding"))
    files = [File(path, size, kind, options) for path, size, kind, _ in description["files"]]
    if mixed:
        return layout.plan_mixed_streams(files, description["text_sizes"], workers)
    return layout.plan_streams(files, workers, description["shuffle"])


def _check_same_input(name: str, saved: dict[str, Any], description: dict[str, Any]) -> None:
    """Raise unless the saved positions mean the same rows. Files may have moved."""

    def refuse(difference: str) -> CheckpointError:
        return CheckpointError(f"dataset {name!r} {difference}; {_START_AFRESH}")

    if saved["version"] != layout.VERSION:
        raise CheckpointError(f"dataset {name!r} was saved by a later release; upgrade mpips")
    before, now = saved["input"]["files"], description["files"]
    if len(before) != len(now):
        names = [{os.path.basename(file[0]) for file in files} for files in (before, now)]
        odd = "".join(f" ({odd} is in only one)" for odd in sorted(names[0] ^ names[1])[:1])
        raise refuse(f"had {len(before)} files in the checkpoint and has {len(now)} now{odd}")
    # Small input has no whole checksums, and nor has that of the first release.
    whole = [it.get("checksums") or [] for it in (saved["input"], description)]
    for index, (path, size, _, digest) in enumerate(now):
        old_path, old_size, _, old_digest = before[index]
        is_edited = all(whole) and whole[0][index] != whole[1][index]
        if (old_size, old_digest) != (size, digest) or is_edited:
            how = f"{old_size} bytes then, {size} now" if size != old_size else "other content"
            what = "has changed" if path == old_path else f"is not the {old_path} read"
            raise refuse(f"differs from the checkpoint's: {path} {what} ({how})")
    for setting in ("format", "shuffle", "subset", "by_identity", *TextOptions._fields):
        if (old := saved["input"].get(setting)) != (new := description.get(setting)):
            raise refuse(f"had {setting}={old!r} and has {setting}={new!r} now")
    if any(saved["input"].get(part) != description.get(part) for part in ("columns", "table")):
        raise refuse("was read with other Columns in the checkpoint")

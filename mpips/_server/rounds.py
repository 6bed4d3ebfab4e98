"""When a node sends what its workers have handed in. It has no MPI, thread or clock in it."""

_SHORTEST_PATIENCE, _LONGEST_PATIENCE = 1e-3, 0.1
_MOST_PARCELS_A_WORKER = 3
"""A pull and a push, and one more for the workers being out of step."""


class RoundTimer:
    """A round leaves once it has as many parcels that are waited for as there are active workers.

    A worker that fetches ahead may hand in two, and so stand in for a slow one. If nothing comes
    for half the usual time between rounds, the round leaves anyway, and those who missed it are
    not waited for until they are back. Time thus decides only how much is combined.
    """

    def __init__(self, workers: set[int], now: float) -> None:
        self._active, self._present = set(workers), set[int]()
        self._parcels = self._awaited = self._travelling = 0
        self._last_event = self._last_round = now
        self._period = _LONGEST_PATIENCE

    def parcel_came(self, worker: int, awaited: bool, now: float) -> None:
        self._active.add(worker)
        self._present.add(worker)
        self._parcels += 1
        self._awaited += awaited
        self._last_event = now

    def round_returned(self, now: float) -> None:
        self._travelling -= 1
        self._last_event = now

    def round_leaves(self, now: float) -> bool:
        """Return whether to send the round now. If so, the next one begins."""
        if not self._parcels:
            return False
        active = len(self._active)
        if self._awaited < active and self._parcels < _MOST_PARCELS_A_WORKER * active:
            patience = min(max(self._period / 2, _SHORTEST_PATIENCE), _LONGEST_PATIENCE)
            # Those who are missing may be waiting for the round before.
            if self._travelling or now - self._last_event < patience:
                return False
            self._active = self._present
        self._period += (min(now - self._last_round, 2 * _LONGEST_PATIENCE) - self._period) / 4
        self._present, self._parcels, self._awaited, self._last_round = set(), 0, 0, now
        self._travelling += 1
        return True

"""The steps of a table that combines: each is taken with the sum of a push from every worker."""

from collections.abc import Callable

from mpips._kernels.store.aggregate import gather
from mpips._kernels.store.ledger import Ledger
from mpips._store.spec import Spec
from mpips._store.steps import FOREVER, Kind, Rows, Sources, Stamp, Steps, Target, Write
from mpips.consistency import slack_of
from mpips.keys import Keys


class SummedSteps(Steps):
    """Pushes are counted, whoever makes them, so a step waits for no worker in particular.

    Taken one by one, the pushes of workers that saw the same error would each correct it in full.
    Their sum makes one step, whose length an adaptive optimizer bounds for any number of workers.
    """

    def __init__(self, ledger: Ledger, spec: Spec, target: Target) -> None:
        super().__init__(ledger, spec, target)
        self._slack = slack_of(spec.consistency)
        self.precede_reads = self._slack is not None

    def stage(
        self,
        kind: Kind,
        keys: Keys,
        values: Rows,
        sources: Sources,
        sums: Rows | None,
        stamp: Stamp,
    ) -> None:
        ledger = self._ledger
        ledger.acquire(True)
        try:
            if kind != Kind.PUSH:
                self._step()  # or earlier pushes would land on top of it
                self._target.apply([Write(kind, keys, gather(values, sources).reshape(-1))], 0)
                return
            ledger.staged.add(stamp.clock, 0, kind, keys, values, sources, sums)
            ledger.held += stamp.pushes
            if ledger.held >= stamp.running:
                self._step()
        finally:
            ledger.release(True)

    def read(self, stamp: Stamp, reader: Callable[[list[Write]], object]) -> None:
        """Under SSP, take the step early if the read must hold one of its pushes."""
        if self._slack is not None and self._ledger.staged.oldest < stamp.clock - self._slack:
            self.apply_before(FOREVER, FOREVER)
        reader([])

    def apply_before(self, end: int, floor: int) -> None:
        """Take a step with whatever has come."""
        self._ledger.acquire(True)
        try:
            self._step()
        finally:
            self._ledger.release(True)

    def _step(self) -> None:
        ledger = self._ledger
        try:
            if len(ledger.staged):
                self._target.apply([Write(Kind.JOINED, *ledger.staged.joined(self._dtype))], 0)
        finally:
            ledger.staged.drop(FOREVER)
            ledger.held = 0

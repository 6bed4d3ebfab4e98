"""Records what workers read while they write at random, and finds reads that break a guarantee.

Each actor (a worker, or a thread of one) owns a column and adds 2**c to it at clock c, so the
bits of a row say exactly which pushes it holds. Every row has its columns twice over, which
shows a read that saw half an update.
"""

import time
from dataclasses import dataclass

import numpy as np

import mpips

KEYS = np.arange(24)


@dataclass
class Read:
    actor: int
    clock: int
    after_own_push: bool
    keys: np.ndarray
    rows: np.ndarray


@dataclass
class Script:
    """Who pushes to which keys at which clock; actors stop at different clocks."""

    seed: int
    actors: int
    dense: bool = False
    clocks: int = 16

    def length(self, actor):
        return self.clocks - 3 * ((actor + self.seed) % 3)

    def pushed_keys(self, actor, clock):
        random = np.random.default_rng([self.seed, actor, clock])
        return KEYS if self.dense else random.permutation(KEYS)[: random.integers(len(KEYS))]

    def all_pushes(self):
        """Return the bits that each key and actor end with."""
        bits = np.zeros((len(KEYS), self.actors), np.int64)
        for actor in range(self.actors):
            for clock in range(self.length(actor)):
                bits[self.pushed_keys(actor, clock), actor] |= 1 << clock
        return bits


def act(ps, target, script, actor, sign=1):
    """Play one actor's part on a table or an array, and return its reads."""
    random = np.random.default_rng([script.seed, actor])
    reads, unfinished = [], []

    def read(clock, after_own_push):
        keys = KEYS if script.dense else random.choice(KEYS, 16)
        if script.dense:
            reads.append(Read(actor, clock, after_own_push, keys, target.pull()))
        elif random.random() < 0.3:
            unfinished.append((clock, after_own_push, keys, target.pull_async(keys)))
        else:
            reads.append(Read(actor, clock, after_own_push, keys, target.pull(keys)))

    for clock in range(script.length(actor)):
        straggling = clock // 6 % script.actors == actor
        time.sleep(random.exponential(0.004 if straggling else 0.0002))
        read(clock, False)
        keys = script.pushed_keys(actor, clock)
        rows = np.zeros((len(keys), 2 * script.actors))
        rows[:, actor :: script.actors] = sign * 2**clock
        target.push(rows) if script.dense else target.push(keys, rows)
        if random.random() < 0.5:
            read(clock, True)
        ps.clock()
    return reads + [Read(actor, *issue, handle.wait()) for *issue, handle in unfinished]


def violations(reads, script, model):
    """Return a line for each read that ``model`` forbids."""
    everything, found = script.all_pushes(), []
    for read in reads:
        seen, mirror = np.hsplit(read.rows.astype(np.int64), 2)
        pushed = everything[read.keys]

        def below(clock, pushed=pushed):
            return pushed & ((1 << max(clock, 0)) - 1)

        highest_seen = np.frexp(seen)[1].astype(np.int64)
        holds = {
            "whole rows": seen == mirror,
            "each actor's pushes once and in order": seen == pushed & ((1 << highest_seen) - 1),
        }
        if isinstance(model, mpips.ASP | mpips.SSP):
            own = below(read.clock + read.after_own_push)
            holds["its own pushes"] = (seen == own)[:, read.actor]
        if isinstance(model, mpips.SSP):
            holds["every old push"] = below(read.clock - model.s) & ~seen == 0
        if isinstance(model, mpips.BSP):
            holds["exactly the finished steps"] = seen == below(read.clock - model.lag)
        found += [
            f"{model}: actor {read.actor} at clock {read.clock} did not see {rule}"
            for rule, held in holds.items()
            if not held.all()
        ]
    return found

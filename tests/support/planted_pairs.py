"""Implicit feedback from users with planted tastes."""

import numpy as np


def draw_pairs(count, users, items, tastes, seed=0):
    """Return the users and the items of ``count`` distinct pairs, in random order.

    Each user has three tastes, and each item suits two. As in real logs, a few users and items
    have most pairs, and a fifth of all choices follow popularity alone.
    """
    random, found = np.random.default_rng(seed), np.empty(0, np.int64)
    likes = random.integers(tastes, size=(users, 3))
    # Each column lists the items of one taste, the more popular first.
    shelves = np.hstack([random.permuted(np.arange(items).reshape(-1, tastes // 2), axis=1)] * 2)
    shelves[:, tastes // 2 :] = random.permuted(shelves[:, tastes // 2 :], axis=1)
    while len(found) < count:
        drawn = count // 2 + 1
        user = (users * random.random(drawn) ** 2).astype(np.int64)
        taste = likes[user, (3 * random.random(drawn) ** 2).astype(np.int64)]
        taste = np.where(random.random(drawn) < 0.2, random.integers(tastes, size=drawn), taste)
        item = shelves[(len(shelves) * random.random(drawn) ** 3).astype(np.int64), taste]
        found = np.sort(np.concatenate([found, user * items + item]))
        found = found[np.append(True, found[1:] != found[:-1])]
    return np.divmod(random.permutation(found)[:count], items)

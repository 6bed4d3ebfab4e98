import numpy as np
import pytest

from mpips.pooling import Bags, distinct


def test_distinct_keys_come_in_order_of_first_appearance():
    keys, positions = distinct([[7, 2**64 - 1, 7], [0, 2**64 - 1, 3]])
    assert keys.tolist() == [7, 2**64 - 1, 0, 3]
    assert positions.tolist() == [[0, 1, 0], [2, 1, 3]]
    assert [len(each) for each in distinct([])] == [0, 0]
    many = np.random.default_rng(0).zipf(1.1, 50_000).astype(np.uint64)
    keys, positions = distinct(many[::2])
    assert len(keys) == len(np.unique(many[::2])) and (keys[positions] == many[::2]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pooling_and_its_gradient_are_products_with_one_matrix(dtype):
    random = np.random.default_rng(0)
    for _ in range(200):
        dim, count, field_count = random.choice([1, 3, 8, 21, 64]), *random.integers(1, 6, 2)
        sizes = random.integers(0, 9, random.integers(0, 7))
        positions = random.integers(count, size=sizes.sum())
        weighted, has_fields, mean = random.random(3) < 0.5
        weights = random.normal(size=len(positions)) if weighted else None
        fields = random.integers(field_count, size=len(positions)) if has_fields else None
        field_count = field_count if has_fields else 1
        options = {"fields": fields, "field_count": field_count, "mean": mean}
        bags = Bags(positions, np.r_[0, sizes.cumsum()], weights, **options)

        vector_of = np.repeat(np.arange(len(sizes)), sizes) * field_count
        vector_of += fields if has_fields else 0
        matrix = np.zeros((len(sizes) * field_count, count))
        np.add.at(matrix, (vector_of, positions), weights if weighted else 1)
        if mean:
            matrix /= np.bincount(vector_of, minlength=len(matrix)).clip(1, None)[:, None]
        rows = random.normal(size=(dim, count)).astype(dtype).T
        vectors = bags.pool(rows)
        gradient = bags.gradient(vectors, count)
        assert vectors.shape == (
            (len(sizes), field_count, dim) if has_fields else (len(sizes), dim)
        )
        assert vectors.dtype == gradient.dtype == dtype
        close = {"rtol": 0, "atol": 2000 * np.finfo(dtype).eps}
        np.testing.assert_allclose(vectors.reshape(-1, dim), matrix @ rows, **close)
        np.testing.assert_allclose(gradient, matrix.T @ matrix @ rows, **close)


def test_the_callers_arrays_may_be_reused():
    positions, offsets, weights = np.array([1, 0], np.int32), np.array([0, 2]), np.array([2.0, 3])
    bags = Bags(positions, offsets, weights)
    positions[:], offsets[:], weights[:] = 0, 0, 0
    assert bags.gradient(np.ones((1, 1)), 2).tolist() == [[3], [2]]


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([0, 2],), {}, "position 2 is outside the 2 rows"),
        (([-1],), {}, "position -1 is outside"),
        (([2**32],), {}, "positions must be whole numbers"),
        (([0], [0, 0.5]), {}, "offsets must be whole numbers"),
        (([0, 1], [1, 2]), {}, "offsets must start at 0"),
        (([0, 1], [0, 3]), {}, "at most the 2 entries"),
        (([0, 1], [0, 2, 1]), {}, "and rise"),
        (([0], []), {}, "at least one offset"),
        (([0, 1], None, [1.0]), {}, "2 positions, but 1 weights"),
        (([0],), {"fields": [2], "field_count": 2}, "field 2 is outside"),
        (([0],), {"field_count": 2}, "a field for each entry"),
    ],
)
def test_what_would_reach_outside_an_array_is_refused(arguments, options, cause):
    with pytest.raises((ValueError, IndexError), match=cause):
        Bags(*arguments, **options).pool(np.ones((2, 3)))


def test_matrices_of_another_type_or_size_are_refused():
    with pytest.raises(TypeError, match="float32 or float64"):
        Bags([0]).pool(np.ones((1, 2), np.int32))
    with pytest.raises(ValueError, match=r"expected \(1,\) vectors"):
        Bags([0]).gradient(np.ones((2, 2)), 1)
    with pytest.raises(IndexError, match="outside the 0 rows"):
        Bags([0]).gradient(np.ones((1, 2)), 0)

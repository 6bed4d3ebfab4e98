"""Deciding from a table's training rows how each of its columns is read.

Everything here depends on the rows and their order alone: not on the kind of file, nor on the
count of workers.
"""

from collections import ChainMap, defaultdict
from itertools import chain
from typing import NamedTuple

import numpy as np

from mpips.data.columns import kinds, report
from mpips.data.columns.labels import Labels, all_classes, are_classes
from mpips.data.columns.options import LIST_SEPARATOR, Options, key_names
from mpips.data.columns.sample import Piece, SampledColumn, Sampler
from mpips.data.columns.schema import BINNED, Feature, Schema
from mpips.data.columns.spelling import needs_all_rows
from mpips.data.columns.values import without_word
from mpips.data.files.together import share_out
from mpips.data.tables.inputs import MATRIX_FEATURES
from mpips.data.tables.names import is_row_index, places_in
from mpips.errors import InputError

_MOST_COLUMNS = 0xFFF0
_FIRST_ROWS = 4096


class _Judged(NamedTuple):
    feature: Feature
    entries: int
    lines: list[str]
    warnings: list[str]


class Fitting:
    """Judges the columns ``names`` of a table. Collective, if the sampler is.

    A schema from ``earlier`` data keeps its classes, and every feature that has learned something.
    """

    def __init__(
        self, options: Options, sampler: Sampler, names: list[str], earlier: Schema | None
    ) -> None:
        self._options, self._sampler, self._earlier = options, sampler, earlier
        self._old = {feature.name: feature for feature in earlier.features} if earlier else {}
        self._lists: dict[str, str] = dict(options.list)  # type: ignore[arg-type]
        self._key_names = key_names(options.same_ids)
        self._crosses = tuple(map(tuple, options.cross))
        self._ids = {*options.categorical, *self._key_names, *self._lists}
        self._text, self._numeric = set(options.text), set(options.numeric)
        self._ignored = {*options.ignore, *filter(is_row_index, names)}
        crossed = {name for cross in self._crosses for name in cross}
        self._unused = tuple(name for name in names if name in self._ignored - crossed)
        no_features = {options.label, options.weight, *self._unused}
        self._names = [name for name in names if name not in no_features]
        if not 0 < len(self._names) + len(self._crosses) <= _MOST_COLUMNS:
            raise InputError(
                f"{sampler.table} has {len(self._names)} columns to learn from; give 1 to 65,000"
            )
        self._required = set(self._old or places_in(sampler.table.first_part, (), self._names))
        self.spread: dict[str, SampledColumn] = {}
        """The rows from all over, as far as they were read; 0.2.0 judged by those."""

    def schema(self, labels_are: str | None) -> Schema:
        if labels_are not in (None, "classes", "numbers"):
            raise InputError(f'labels is {labels_are!r}; give "classes" or "numbers"')
        sampler, label = self._sampler, self._options.label
        width = getattr(sampler.table.data, "matrix_width", None)
        samples = self._samples([] if width is not None else self._names)
        self.spread = dict(ChainMap(*samples[-2:]))
        classes, is_sorted, task = None, False, kinds.Task(sampler.rows, len(self._names))
        labels_of: dict[str, Labels] = {}  # the rows from which each column is judged
        if label:
            spread = self.spread[label]
            classes = self._classes(spread, labels_are)
            for sample in samples[::-1]:
                labels_of |= dict.fromkeys(sample, Labels(label, sample[label], bool(classes)))
            found = Labels(label, spread, bool(classes))
            # The sample may lack the rarer class.
            share = min(2 * max(found.uncommon, 1) / spread.rows, 1)
            is_regression = classes is None and found.count > 2 and labels_are != "classes"
            task = kinds.Task(sampler.rows * share, task.columns, is_regression)
            is_sorted = found.come_in_runs()
        if width is None:
            judged = self._judge_all(dict(ChainMap(*samples)), labels_of, task)
        elif self._crosses or self._ids or self._text or self._numeric:
            raise InputError("a matrix has no named columns; give a data frame")
        else:
            entries = sampler.table.data.nbytes // 8 // sampler.rows + 1  # type: ignore[union-attr]
            judged = [_Judged(Feature(MATRIX_FEATURES, "matrix", width=width), entries, [], [])]
        # The order of the columns in a file then makes no difference, even to the rounding of sums.
        features = sorted((it.feature for it in judged), key=lambda f: (f.name.casefold(), f.name))
        if self._options.raw_numbers:  # a model knows each number by its place, so new ones go last
            old = {it.name: at for at, it in enumerate(self._old.values()) if it.kind in BINNED}
            features.sort(key=lambda it: old.get(it.name, len(self._old)))
        entries = sum(it.entries for it in judged) + len(self._crosses)
        sizes = sampler.rows, entries, is_sorted
        notes = self._unused, *self._report(judged, classes)
        return Schema(tuple(features), self._crosses, classes, *sizes, *notes)

    def _samples(self, names: list[str]) -> list[dict[str, SampledColumn]]:
        """Return samples with labels. A column is judged from the first one that has it.

        Of several, the last has the first rows, and the one before it rows from all over.
        """
        sampler, label = self._sampler, [*filter(None, [self._options.label])]
        runs = sampler.spread_runs(len(names))
        if not names + label:
            return []
        if len(runs) == 1:
            return [sampler.sample(names + label, runs)]
        # Only numbers need rows from all over, which in Parquet means decoding their columns.
        first_rows = min(_FIRST_ROWS, sum(stop - start for start, stop in runs) // 8)
        first = sampler.sample(names + label, [(0, first_rows)])
        words = {it for it in names if it in self._text or not any(map(first[it].may_be, BINNED))}
        unsure = [name for name in names if name not in words] + label
        samples = [sampler.sample(unsure, runs) if unsure else {}, first]
        # What is empty or constant so far may vary in a small file that no run has met.
        doubted = unsure[: len(unsure) - len(label)] if sampler.table.parts > 1 else []
        if flat := [name for name in doubted if _is_flat(samples[0][name])]:
            samples.insert(0, sampler.sample(flat + label, sampler.runs_in_each_file()))
        return samples

    def _classes(self, column: SampledColumn, labels_are: str | None) -> tuple[str, ...] | None:
        if self._earlier:
            return self._earlier.classes
        if not are_classes(column, labels_are):
            return None
        return all_classes(self._sampler, str(self._options.label))

    def _judge_all(
        self, columns: dict[str, SampledColumn], labels_of: dict[str, Labels], task: kinds.Task
    ) -> list[_Judged]:
        """Each worker judges some of the columns, and those that share their ids together."""
        unsure = [it for it in self._names if needs_all_rows(columns[it], it in self._ids)]
        all_shapes = self._sampler.distinct(unsure, Piece.written_shapes)
        for name, shapes in zip(unsure, all_shapes, strict=True):
            columns[name].all_shapes = shapes

        def judge(names: list[str]) -> list[_Judged]:
            features = [self._feature(it, columns[it], labels_of.get(it), task) for it in names]
            if features[0].kind in ("category", "list"):
                features = kinds.id_features(features, [columns[name] for name in names])
            return [self._judged(it, columns[it.name], labels_of.get(it.name)) for it in features]

        groups = defaultdict(list)
        for name in self._names:
            groups[self._key_names.get(name, name)].append(name)
        found = chain.from_iterable(share_out(self._sampler.ps, judge, list(groups.values())))
        by_name = {it.feature.name: it for it in found}
        return [by_name[name] for name in self._names]

    def _feature(
        self, name: str, column: SampledColumn, labels: Labels | None, task: kinds.Task
    ) -> Feature:
        """Return how a column is read, but for the spelling of a category or a list."""
        key_name = self._key_names.get(name, "")
        if column.is_list and (name in self._text or name in self._numeric):
            raise InputError(f"column {name!r} holds lists, so it is neither text nor numeric")
        if column.is_list or name in self._lists:
            separator = self._lists.get(name, LIST_SEPARATOR)
            return Feature(name, "list", key_name=key_name, separator=separator)
        if name in self._text:
            return kinds.text_feature(name, column)
        is_numeric = name in self._numeric
        is_ids = name in self._ids or any(piece.is_categorical for piece in column.pieces)
        old = self._old.get(name)
        if old and old.constant and not is_ids:
            column = column.mapped(lambda cells: without_word(cells, old.constant))
        kind = None if is_ids and not is_numeric else kinds.binned_kind(column)
        if kind is None and not is_numeric:
            return Feature(name, "category", key_name=key_name)
        feature = Feature(name, kind or "number", span=old.span if old else ())
        return kinds.binned_feature(feature, column, task, labels, is_numeric)

    def _judged(self, feature: Feature, column: SampledColumn, labels: Labels | None) -> _Judged:
        name = feature.name
        if name in self._ignored or name not in self._required:
            used, optional = name not in self._ignored, name not in self._required
            feature = feature._replace(used=used, optional=optional)
        feature = grown(self._old[name], feature) if name in self._old else feature
        # A stored list is known from its type alone, so no check of the options has met it.
        if feature.kind != "list" and column.is_list:
            raise InputError(
                f"column {name!r} was a {feature.kind}, and is now lists; store it as before"
            )
        if feature.kind == "list" and any(name in cross for cross in self._crosses):
            raise InputError(f"column {name!r} holds lists, so --cross cannot use it")
        lines, warnings = [], []
        if feature.used:
            lines = [report.describe(feature, column)]
            is_declared = name in self._ids or name in self._numeric
            warnings = list(report.doubt(feature, column, labels, is_declared))
        if feature.optional and name not in self._old:
            lines.append("new; it counts as empty in the data that lacks it")
        entries = kinds.entries_of(feature, column)
        column.forget()
        return _Judged(feature, entries, lines, warnings)

    def _report(
        self, judged: list[_Judged], classes: tuple[str, ...] | None
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        options = self._options
        notes = [(options.label, report.describe_label(classes))]
        notes += [(it.feature.name, line) for it in judged for line in it.lines]
        notes.append((options.weight, "the weight of each row"))
        for name in self._unused:
            notes.append((name, "ignored" + ", as it has no name" * (name not in options.ignore)))
        lines = [f"column {name!r}: {note}" for name, note in notes if name is not None]
        lines += [f"columns {' and '.join(map(repr, it))}: crossed" for it in self._crosses]
        warnings = [f"column {it.feature.name!r} {text}" for it in judged for text in it.warnings]
        return tuple(lines), (*report.doubt_classes(classes or ()), *warnings)


def grown(old: Feature, new: Feature) -> Feature:
    """Return how to read a column from now on, so that the keys it has given keep their meaning."""
    if new.blank:
        return old
    if old.kind == "category" and old.constant != new.constant and new.kind not in BINNED:
        old = old._replace(constant="")
    was_flat = old.kind in BINNED and not old.has_edges and new.kind != "list"
    if old.blank or was_flat or (old.kind == "category" and old.constant and new.kind in BINNED):
        constant = old.constant if new.kind in BINNED else ""
        new = new._replace(used=old.used, optional=old.optional, constant=constant)
        if new.kind != old.kind or old.blank:
            return new
        cycles = tuple(dict.fromkeys(old.cycles + new.cycles))
        spelling = new.spelling and (old.spelling or new.spelling)
        return new._replace(cycles=cycles, spelling=spelling, scale=old.scale or new.scale)
    if old.spelling and old.spelling.digits and not old.key_name and new.spelling:
        # Zeros that did not matter so far may now tell two ids apart.
        stricter = old.spelling._replace(digits=0, needs_text=True)
        return old._replace(spelling=stricter) if new.spelling.needs_text else old
    return old


def _is_flat(column: SampledColumn) -> bool:
    numbers = column.read("number")[0]
    varies = np.fmin.reduce(numbers) < np.fmax.reduce(numbers) or np.ptp(column.cells().hash())
    return not varies

"""Deciding from a table's training rows how each of its columns is read.

Everything here depends on the rows and their order alone: not on the kind of file, nor on the
count of workers.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from mpips.data.columns import kinds, labels
from mpips.data.columns.labels import Labels
from mpips.data.columns.options import LIST_SEPARATOR, Options, key_names
from mpips.data.columns.report import Report
from mpips.data.columns.sample import SampledColumn, Sampler, shapes_in
from mpips.data.columns.schema import BINNED, Feature, Schema
from mpips.data.columns.spelling import needs_all_rows
from mpips.data.tables.inputs import MATRIX_FEATURES
from mpips.data.tables.names import is_row_index
from mpips.errors import InputError

_MOST_COLUMNS = 0xFFF0
_FIRST_ROWS = 4096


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
        self._report = Report(self._ids | self._numeric)
        self._labels: dict[str | None, Labels] = {}  # of the rows from which each column is judged

    def schema(self, labels_are: str | None) -> Schema:
        sampler, label = self._sampler, self._options.label
        width = getattr(sampler.table.data, "matrix_width", None)
        samples = self._samples([] if width is not None else self._names)
        classes, is_sorted, task = None, False, kinds.Task(sampler.rows, len(self._names))
        if label:
            spread = samples[-2:][0][label]
            classes = self._classes(spread, labels_are)
            for sample in samples[::-1]:
                self._labels |= dict.fromkeys(sample, Labels(sample[label], classes is not None))
            found = Labels(spread, classes is not None)
            # The sample may lack the rarer class.
            share = min(2 * max(found.uncommon, 1) / spread.rows, 1)
            is_regression = classes is None and found.count > 2 and labels_are != "classes"
            task = kinds.Task(sampler.rows * share, task.columns, is_regression)
            is_sorted = found.come_in_runs()
            self._report.describe_label(label, classes)
        if width is not None:
            if self._crosses or self._ids or self._text or self._numeric:
                raise InputError("a matrix has no named columns; give a data frame")
            features = [Feature(MATRIX_FEATURES, "matrix", width=width)]
            entries = sampler.table.data.nbytes // 8 // sampler.rows + 1  # type: ignore[union-attr]
        else:
            columns = {name: column for sample in samples[::-1] for name, column in sample.items()}
            features = self._features(columns, task)
            self._check_lists(features, columns)
            self._describe(features, columns)
            entries = sum(_entries(it, columns[it.name]) for it in features) + len(self._crosses)
        # The order of the columns in a file then makes no difference, even to the rounding of sums.
        features.sort(key=lambda feature: (feature.name.casefold(), feature.name))
        notes = self._unused, tuple(self._report.lines), tuple(self._report.warnings)
        return Schema(
            tuple(features), self._crosses, classes, sampler.rows, entries, is_sorted, *notes
        )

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
        if not labels.are_classes(column, labels_are):
            return None
        return labels.all_classes(self._sampler, str(self._options.label))

    def _features(self, columns: dict[str, SampledColumn], task: kinds.Task) -> list[Feature]:
        unsure = [it for it in self._names if needs_all_rows(columns[it], it in self._ids)]
        for name, shapes in self._sampler.distinct(dict.fromkeys(unsure, shapes_in)).items():
            columns[name].written_shapes, columns[name].has_all_shapes = shapes, True
        judged = {name: self._feature(name, columns[name], task) for name in self._names}
        sharing = defaultdict(list)
        for feature in judged.values():
            if feature.kind in ("category", "list"):
                sharing[feature.prefix].append(feature)
        for group in sharing.values():
            completed = kinds.id_features(group, [columns[feature.name] for feature in group])
            judged |= {feature.name: feature for feature in completed}
        required = set(self._old or self._sampler.first_names(self._names))
        for name in (self._ignored & judged.keys()) | (judged.keys() - required):
            flags = {"used": name not in self._ignored, "optional": name not in required}
            judged[name] = replace(judged[name], **flags)  # type: ignore[arg-type]
        return [grown(self._old[it], new) if it in self._old else new for it, new in judged.items()]

    def _feature(self, name: str, column: SampledColumn, task: kinds.Task) -> Feature:
        """Return how a column is read, but for the spelling of a category or a list."""
        key_name = self._key_names.get(name, "")
        is_list = any(piece.is_list for piece in column.pieces)
        if is_list and (name in self._text or name in self._numeric):
            raise InputError(f"column {name!r} holds lists, so it is neither text nor numeric")
        if is_list or name in self._lists:
            separator = self._lists.get(name, LIST_SEPARATOR)
            return Feature(name, "list", key_name=key_name, separator=separator)
        if name in self._text:
            return kinds.text_feature(name, column)
        is_numeric = name in self._numeric
        is_ids = name in self._ids or any(piece.is_categorical for piece in column.pieces)
        kind = None if is_ids and not is_numeric else kinds.binned_kind(column)
        if kind is None and not is_numeric:
            return Feature(name, "category", key_name=key_name)
        feature = Feature(
            name, kind or "number", span=self._old[name].span if name in self._old else ()
        )
        return kinds.binned_feature(feature, column, task, self._labels.get(name), is_numeric)

    def _check_lists(self, features: list[Feature], columns: dict[str, SampledColumn]) -> None:
        """A stored list is known from its type alone, so no check of the options has met it."""
        for feature in features:
            name = feature.name
            if feature.kind != "list" and any(piece.is_list for piece in columns[name].pieces):
                raise InputError(
                    f"column {name!r} was a {feature.kind}, and is now lists; store it as before"
                )
            if feature.kind == "list" and any(name in cross for cross in self._crosses):
                raise InputError(f"column {name!r} holds lists, so --cross cannot use it")

    def _describe(self, features: list[Feature], columns: dict[str, SampledColumn]) -> None:
        report, options = self._report, self._options
        for feature in features:
            if feature.used:
                report.describe(feature, columns[feature.name], self._labels.get(feature.name))
            if feature.optional and feature.name not in self._old:
                report.note(feature.name, "new; it counts as empty in the data that lacks it")
        if options.weight:
            report.note(options.weight, "the weight of each row")
        for name in self._unused:
            report.note(name, "ignored" if name in options.ignore else "ignored, as it has no name")
        report.lines += [f"columns {' and '.join(map(repr, it))}: crossed" for it in self._crosses]


def grown(old: Feature, new: Feature) -> Feature:
    """Return how to read a column from now on, so that the keys it has given keep their meaning."""
    if new.blank:
        return old
    if old.blank or (old.kind in BINNED and not old.has_edges and new.kind != "list"):
        new = replace(new, used=old.used, optional=old.optional)
        if new.kind != old.kind or old.blank:
            return new
        cycles = tuple(dict.fromkeys(old.cycles + new.cycles))
        spelling = new.spelling and (old.spelling or new.spelling)
        return replace(new, cycles=cycles, spelling=spelling, scale=old.scale or new.scale)
    if old.spelling and old.spelling.digits and not old.key_name and new.spelling:
        # Zeros that did not matter so far may now tell two ids apart.
        stricter = replace(old.spelling, digits=0, needs_text=True)
        return replace(old, spelling=stricter) if new.spelling.needs_text else old
    return old


def _is_flat(column: SampledColumn) -> bool:
    numbers = column.read("number")[0]
    return not np.fmin.reduce(numbers) < np.fmax.reduce(numbers) and not np.ptp(column.cells.hash())


def _entries(feature: Feature, column: SampledColumn) -> int:
    """Return about how many codes' room a cell takes."""
    if feature.kind not in ("text", "list"):
        return len(feature.cycles) + bool(feature.spelling) + bool(feature.levels)
    if feature.kind == "list":
        return 1 + 3 * len(column.items(feature.separator).cells) // (2 * column.rows)
    # A word and its pair take three codes' room, for about six bytes of text.
    size = int((column.cells.ends - column.cells.starts).sum()) // column.rows
    return 1 + (1 << size.bit_length() >> 1)

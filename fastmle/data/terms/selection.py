"""Which of a table's columns play which role, and the terms that they make."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fastmle.data.readers.table import Table, find_name
from fastmle.data.terms.levels import LevelFinder
from fastmle.data.terms.roles import Role, require_name
from fastmle.data.terms.terms import DesignBuilder, Terms, terms_of_columns
from fastmle.errors import InputError, InputWarning, listing, warn
from fastmle.support.checks import require_distinct


def as_list(names: Any) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The arguments of `fit` that say what the data means."""

    vectors: Mapping[Role, Any] = field(default_factory=dict)
    columns: Any = None
    exclude: Any = None
    categorical: Any = None
    reference: Mapping[Any, Any] | None = None
    drop: bool = False  # Whether incomplete rows are left out.
    has_labels: bool = False
    fit_intercept: bool
    penalised: bool  # Then no level is a reference.
    is_lasso: bool = False

    @property
    def names(self) -> list[str]:
        return [given for given in self.vectors.values() if isinstance(given, str)]

    @property
    def needs_table(self) -> bool:
        chosen = self.columns, self.exclude, self.categorical
        return any(names is not None for names in chosen) or bool(self.reference)


@dataclass(frozen=True)
class LevelCoding:
    """The terms, and the slot of each level as it was read."""

    terms: Terms
    slots: Mapping[str, Mapping[Any, int]]

    def builder(self, levels: Mapping[Any, Any]) -> DesignBuilder:
        """For codes that number these levels."""
        nan_slot = self.terms.nan_slot
        return self.terms.builder(
            {
                name: [nan_slot, *map(self.slots[name].__getitem__, levels[name])]
                for name in self.slots
            }
        )


def _default_predictors(
    table: Table, options: DataOptions, by_name: Mapping[Role, str], excluded: Collection[str]
) -> list[str]:
    """The columns with no other role, and those that are named as categories."""
    categories = [*as_list(options.categorical), *(options.reference or ())]
    named = {find_name(name, table.names) for name in categories} - {by_name.get(Role.Y)}
    taken = {*by_name.values(), *table.index_names} - named
    folders = getattr(table, "varying_folders", ())
    if left := [key for key in folders if key not in {*named, *by_name.values(), *excluded}]:
        warn(
            InputWarning(
                f"The files lie in key=value folders that differ in {listing(left)}, which is no "
                "predictor when files are listed one by one. Pass their folder or a quoted glob, "
                "or name it in `columns`. To silence this, name it in `exclude`."
            )
        )
    return [name for name in table.names if name not in taken]


@dataclass(frozen=True)
class Selection:
    predictors: Sequence[str]
    categorical: Sequence[str]
    reference: Mapping[str, Any]
    by_name: Mapping[Role, str]

    @classmethod
    def of(cls, table: Table, options: DataOptions) -> "Selection":
        names = table.names
        require_distinct(names, "Rename them.")
        by_name = {
            role: require_name(given, names, role.value)
            for role, given in options.vectors.items()
            if isinstance(given, str)
        }
        excluded = {require_name(n, names, "An excluded column") for n in as_list(options.exclude)}
        if options.columns is None:
            predictors = _default_predictors(table, options, by_name, excluded)
        else:
            predictors = [require_name(n, names, "A predictor") for n in as_list(options.columns)]
            require_distinct(predictors, "List each once in `columns`.")
        named = {find_name(name, names) for name in as_list(options.categorical)}
        if both := excluded & named:
            raise InputError(
                f"{listing(sorted(both))} is in both `categorical` and `exclude`. Choose one."
            )
        predictors = [name for name in predictors if name not in excluded]
        if by_name.get(Role.Y) in predictors:
            raise InputError(f"{by_name[Role.Y]!r} is the target. Take it out of `columns`.")
        categorical = [
            require_name(name, [*predictors, *by_name.values()], "A categorical predictor")
            for name in as_list(options.categorical)
        ]
        reference = {
            require_name(name, predictors, "A key of `reference`"): level
            for name, level in (options.reference or {}).items()
        }
        return cls(predictors, categorical, reference, by_name)

    def without(self, copies_of_y: Collection[str], options: DataOptions) -> "Selection":
        """In fit(d, d["y"]), y is no predictor of itself."""
        if not copies_of_y or options.columns is not None:
            return self
        y = options.vectors[Role.Y]
        source = str(getattr(y, "name", None))
        if (others := sorted({*copies_of_y} - {source})) and not options.has_labels:
            warn(
                InputWarning(
                    f"The predictor {listing(others)} equals y in every row, so the fit is "
                    "perfect. If it is the target, leave it out with `exclude`."
                )
            )
        kept = [name for name in self.predictors if name != source or name not in copies_of_y]
        return replace(self, predictors=kept)

    def coding(
        self, finders: Mapping[Any, LevelFinder], named: bool, options: DataOptions
    ) -> LevelCoding:
        factors = [name for name in self.predictors if name in finders]
        if numeric := [name for name in self.reference if name not in factors]:
            raise InputError(
                f"{listing(numeric)} holds numbers, so it has no reference level. Name it in "
                "`categorical`."
            )
        found = {name: finders[name].finish(self.reference.get(name)) for name in factors}
        levels = {name: its for name, (its, _) in found.items()}
        with_reference = () if options.penalised else factors[not options.fit_intercept :]
        terms = Terms(
            terms_of_columns(
                self.predictors,
                levels,
                with_reference,
                {name: finders[name].spellings for name in factors},
            ),
            named,
            self.by_name.get(Role.Y),
            self.by_name.get(Role.OFFSET),
            self.by_name.get(Role.WHERE),
        )
        slots = {  # Levels that occur only in rows of weight 0 count for nothing.
            name: {
                level: terms.slots[name].get(meaning, terms.zero_slot)
                for level, meaning in zip(finders[name].ids, meanings, strict=True)
            }
            for name, (_, meanings) in found.items()
        }
        return LevelCoding(terms, slots)

"""`fit_groups`, and the mapping of models that it returns."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from fastmle._pickles import restore
from fastmle.api.fit import arguments_with, fitted_start
from fastmle.api.keywords import checks_keywords
from fastmle.api.model import Model
from fastmle.data.readers.sparse import is_sparse
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.opened import Data
from fastmle.errors import InputError, collecting, listing, warn
from fastmle.families.likelihood import Likelihood
from fastmle.fitting.call import read_call
from fastmle.fitting.prepare import opening
from fastmle.many.groups.collection import Collection, collection_from_state, collection_state
from fastmle.many.groups.predict import grouped_data, of_each_row
from fastmle.model import file
from fastmle.model.predict import predicted, probabilities_of
from fastmle.model.reading import RowOptions
from fastmle.model.rows import keys_of, reduce_rows
from fastmle.support.checks import require_distinct
from fastmle.support.progress import Progress
from fastmle.support.remedies import spelt


class Groups(Mapping[Any, Model]):
    """A mapping from each group's key to its `Model`, in sorted order. `fit_groups` makes it.

    With several columns in `by`, a key is a tuple. A group that could not be fitted has a model
    whose figures are NaN, and whose summary says why.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, groups: Collection) -> None:
        self._groups = groups

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("groups", collection_state(self._groups))

    def __getitem__(self, key: Any) -> Model:
        return Model(self._groups.member(self._groups.numbers[key]))

    def __contains__(self, key: object) -> bool:
        return key in self._groups.numbers

    def __iter__(self) -> Iterator[Any]:
        return iter(self._groups.numbers)

    def __len__(self) -> int:
        return len(self.converged)

    def __repr__(self) -> str:
        by = listing(key.name for key in self._groups.index.keys)
        return (
            f"<fastmle.Groups: {len(self):,} {self._groups.example.family_name} models by {by}, of "
            f"which {self.converged.sum():,} converged>"
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters, which every group has."""
        return self._groups.example.names

    @property
    def classes(self) -> np.ndarray | None:
        """The labels of the columns of `predict_proba`."""
        return self._groups.example.classes

    @property
    def params(self) -> np.ndarray:
        """A row for each key."""
        return self._groups.figures.params

    @property
    def stderr(self) -> np.ndarray:
        """A row for each key."""
        if np.isnan(found := self._groups.figures.stderr).all():
            _ = self._groups.example.errors  # This raises, with the reason, if there are no errors.
        return found

    @property
    def n_obs(self) -> np.ndarray:
        """For each key."""
        n_obs = self._groups.figures.n_obs
        return n_obs if (n_obs % 1).any() or n_obs.max() >= 2**63 else n_obs.astype(np.int64)

    @property
    def converged(self) -> np.ndarray:
        """For each key. It is false for a separated group too."""
        return self._groups.figures.converged

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each group and parameter.

        After the columns of `by` come any `class`, `name`, `estimate`, `stderr`, `n_obs` and
        `converged`.
        """
        import pandas as pd

        return pd.DataFrame(columns_of(self))

    @checks_keywords
    def predict(
        self,
        X: Any,
        *,
        by: Any = None,
        threshold: float | None = None,
        **options: Unpack[RowOptions],
    ) -> np.ndarray:
        """As `Model.predict`, by each row's own group. `by` is by default the fit's columns.

        A group that could not be fitted gives NaN. So does a new one, with `unseen="nan"`.
        """
        function = partial(of_each_row, partial(predicted, threshold))
        return reduce_rows(grouped_data(self._groups, X, by, **options), function)

    @checks_keywords
    def predict_proba(self, X: Any, *, by: Any = None, **options: Unpack[RowOptions]) -> np.ndarray:
        """One column for each of `classes`."""
        data = grouped_data(self._groups, X, by, **options)
        return reduce_rows(data, partial(of_each_row, probabilities_of))

    def save(self, path: Any) -> None:
        """Write all the models as one JSON file, for `fastmle.load`."""
        file.write_document(collection_state(self._groups), path)


def collection_of(groups: Groups) -> Collection:
    """Give the rest of the package the `Collection` behind a `Groups`."""
    return groups._groups  # noqa: SLF001


def groups_from_state(state: dict[str, Any]) -> Groups:
    return Groups(collection_from_state(state))


def columns_of(groups: Groups) -> dict[str, np.ndarray]:
    """The columns of `to_frame`."""
    found = collection_of(groups)
    shape, figures = found.figures.params.shape, found.figures
    by_group = [
        (key.name, labels) for key, labels in zip(found.index.keys, found.index.labels, strict=True)
    ]
    by_group += [("n_obs", groups.n_obs), ("converged", groups.converged)]
    columns = [(name, values.reshape(-1, *[1] * (len(shape) - 1))) for name, values in by_group]
    own = (
        [("class", groups.classes[:, None])]
        if groups.classes is not None and len(shape) > 2
        else []
    )
    own += [("name", np.array(groups.names, object))]
    columns[-2:-2] = [*own, ("estimate", figures.params), ("stderr", figures.stderr)]
    require_distinct([name for name, _ in columns], f"Rename the column of {spelt('by')}.")
    return {name: np.broadcast_to(values, shape).flatten() for name, values in columns}


def fit_groups(X: Any, y: Any, *, by: Any, family: str | Likelihood, **options: Any) -> Groups:
    """Fit one model to each group of rows, as `fit` would on those rows alone.

    The formula is learnt once, from all the rows, so every group has the same parameters. A group
    that is aliased, separated or too small does not stop the others. One warning counts them.

    Args:
        X: As for `fit`, but not a sparse matrix or a Dask collection.
        y: As for `fit`.
        by: A column's name, a list of names, or a label for each row.
        family: As for `fit`.
        **options: The other arguments of `fit`. They apply to each group.

    Raises:
        InputError: With the cause, the place and the remedy.
    """
    from fastmle.many.groups.fit import fit_each

    if not (keys := keys_of(by)):
        raise InputError(f"{spelt('by')} must name a column, or give a label for each row.")
    if is_dask(X) or is_sparse(X):
        raise InputError(
            "fit_groups sorts rows on this machine, from a table, files or a dense array. Pass the "
            "files of a Dask collection, or X.toarray() for a sparse matrix."
        )
    given = arguments_with("fit_groups", X, y, options | {"family": family}, by=by)
    with collecting() as concerns:
        call = read_call(given)
        if call.options.has_random:
            raise InputError(
                "fit_groups cannot take random intercepts. Call fit on each group's rows, or make "
                "the factor an ordinary term."
            )
        vectors = dict([*call.meaning.vectors.items(), *keys.items()])
        meaning = replace(call.meaning, vectors=vectors, by=[*keys])
        call, start = call._replace(meaning=meaning), fitted_start(given.start)
        with (
            closing(Progress(given.progress)) as bar,
            opening(call.X, meaning, call.options, call.seed, bar.reading) as data,
        ):
            assert isinstance(data, Data)
            groups = fit_each(call, data, start, partial(bar.following, what="groups"))
    for concern in concerns:
        warn(concern)
    return Groups(groups)

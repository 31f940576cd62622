"""The groups' models, and their saved state. Most are made only when they are asked for."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmle._pickles import restore
from fastmle.data.terms.key_index import KeyIndex
from fastmle.data.terms.keys import labels_of
from fastmle.data.terms.roles import Key
from fastmle.model import file
from fastmle.model.fitted import Fitted
from fastmle.model.schema import checked_fit
from fastmle.model.state import VERSION, State, labels_from, state_of


class Figures(NamedTuple):
    """Arrays with a row for each group. `stderr` is NaN where a model has no errors."""

    params: np.ndarray
    stderr: np.ndarray
    n_obs: np.ndarray
    converged: np.ndarray
    has_aliases: np.ndarray

    @classmethod
    def blank(cls, count: int, shape: tuple[int, ...]) -> "Figures":
        nans = (np.full((count, *shape), np.nan) for _ in range(2))
        return cls(*nans, np.zeros(count), np.zeros(count, bool), np.zeros(count, bool))  # type: ignore[call-arg]

    def put(self, group: int, model: Fitted) -> None:
        self.params[group], self.n_obs[group] = model.params, model.n_obs
        self.converged[group] = model.converged
        self.has_aliases[group] = model.alias_checks is not None
        if model.uncertainty:
            self.stderr[group] = model.stderr


@dataclass(frozen=True, eq=False)
class Collection:
    index: KeyIndex
    is_named: bool  # Whether `by` named columns, and was no array.
    example: Fitted  # The model of any fitted group, for what all the models share.
    figures: Figures
    member: Callable[[int], Fitted]  # Gives the model from a group's number.

    def __post_init__(self) -> None:
        for array in self.figures:
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("collection", collection_state(self))

    @cached_property
    def numbers(self) -> dict[Any, int]:
        return {key: k for k, key in enumerate(labels_of(self.index.labels))}

    @cached_property
    def full_params(self) -> np.ndarray:
        """The parameters by group, predictor and place in (1, x), without ordinal thresholds."""
        example, params = self.example, self.figures.params
        width = example.terms.edges[-1] + 1
        full = np.zeros((len(params), example.n_predictors * width))
        if example.thresholds is None:
            full[:, example.full_places] = params.reshape(len(params), -1)
        else:
            full[:, 1:] = params[:, example.n_intercepts :]
        return full.reshape(len(params), -1, width)


def _changes(document: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if value != shared[key]}


def collection_state(groups: Collection) -> State:
    """Give the example's state, and how each group's state differs from it, as plain JSON."""
    shared, index = file.encoded(state_of(vars(groups.example))), groups.index
    members = (file.encoded(state_of(vars(groups.member(k)))) for k in range(len(groups.numbers)))
    return {
        "format_version": VERSION,
        "by": [key.text for key in index.keys],
        "is_named": groups.is_named,
        "labels": [tuple(values.tolist()) for values in index.labels],
        "figures": file.strict(groups.figures._asdict()),
        "shared": shared,
        "groups": tuple(_changes(document, shared) for document in members),
    }


def collection_from_state(state: State) -> Collection:
    """Restore a collection. A group's own state is checked only when its model is asked for."""
    shared, changes = json.loads(json.dumps(state["shared"])), state["groups"]
    example, count = checked_fit(file.decoded(shared)), len(changes)
    labels = tuple(labels_from([*labels], count) for labels in state["labels"])
    index = KeyIndex(tuple(map(Key, state["by"])), labels)
    blank = Figures.blank(count, example.params.shape)._asdict()
    figures = (np.array(state["figures"][k], v.dtype).reshape(v.shape) for k, v in blank.items())

    def member(group: int) -> Fitted:
        with file.reading("This file of groups"):
            return checked_fit(file.decoded(shared | json.loads(json.dumps(changes[group]))))

    groups = Collection(index, bool(state["is_named"]), example, Figures(*figures), member)
    if not (0 < len(groups.numbers) == count and len([k.name for k in index.keys]) == len(labels)):
        raise ValueError("its keys do not fit its groups")
    return groups

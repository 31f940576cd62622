"""The model file: strict JSON with a format version. docs/files.md describes it.

Every field is named here, so that renaming an attribute cannot change the format by accident.
"""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from fastmle.data.terms.terms import INTERCEPT, Terms
from fastmle.errors import InputError
from fastmle.families import FAMILIES
from fastmle.inference.wald import Uncertainty
from fastmle.model.record import FitRecord
from fastmle.support.atomic import writing
from fastmle.support.history import Iteration

FORMAT, VERSION = "fastmle model", 2
_FIGURES = "loglik deviance null_deviance sigma sigma_unbiased n_passes".split()
_COUNTS = "family n_obs n_dropped df_resid converged".split()
_NAMES = "names aliased separated".split()
_DETAILS = "fit_intercept has_offset weight_type l1 l2 standardize solver why_no_cov".split()


def _numbers(values: Any) -> Any:
    """JSON has no infinity or NaN, so those are the strings that float() reads."""
    if isinstance(values, np.ndarray) and np.isfinite(values).all():
        return values.tolist()
    if isinstance(values, np.ndarray | tuple):
        return [*map(_numbers, values)]
    return values if values is None or math.isfinite(values) else str(values)


def _checksum(document: dict[str, Any]) -> str:
    content = {key: value for key, value in document.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _write_classes(classes: np.ndarray | None) -> Any:
    if classes is None:
        return None
    labels = classes.astype(str) if classes.dtype.kind in "SMm" else classes
    plain = [getattr(label, "item", lambda label=label: label)() for label in labels]
    if not all(isinstance(label, str | int | float) for label in plain):
        raise InputError(f"Labels such as {plain[0]!r} cannot be saved. Fit with text or numbers.")
    return {"labels": plain, "dtype": "O" if classes.dtype.kind == "T" else classes.dtype.str}


def save(model: Any, path: Any) -> None:
    terms, errors = model._terms, model._uncertainty
    document = {
        "format": FORMAT,
        "format_version": VERSION,
        **{key: getattr(model, key) for key in (*_COUNTS, *_NAMES)},
        **{key: _numbers(getattr(model, key)) for key in ("params", *_FIGURES)},
        **{key: getattr(model._record, key) for key in (*_DETAILS, "warnings")},
        "classes": _write_classes(model.classes),
        "history": _numbers(model.history),
        "columns": terms.columns,
        "named": terms.named,
        "levels": dict(terms.levels),
        "with_reference": terms.with_reference,
        "target": terms.target,
        "offset": terms.offset,
        "covariance": errors and {
            "kind": errors.kind,
            "df": errors.df,
            "n_clusters": errors.n_clusters,
            "undetermined": [*map(int, errors.undetermined)],
            **{key: _numbers(getattr(errors, key)) for key in ("shift", "root")},
"limits": _numbers(errors.separating),
        },
    }  # fmt: skip
    document["sha256"] = _checksum(document)
    lines = (
        f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in document.items()
    )
    with writing(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _read_document(path: Any) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or no model: it is not JSON ({error}). Save it again."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a fastmle model. Use a file from Model.save or --out.")
    version = document.get("format_version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, which is newer than this fastmle's {VERSION}. "
            "Upgrade fastmle."
        )
    if version not in range(1, VERSION + 1) or document.get("sha256") != _checksum(document):
        raise InputError(
            f"{path} is damaged or edited: its checksum is wrong. Save the model again."
        )
    return document


def _from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """It had no lasso, and one linear predictor, so names told which errors are undetermined."""
    unknown, covariance = {*document["aliased"], *document["separated"]}, document["covariance"]
    places = enumerate(document["names"], not document["fit_intercept"])
    undetermined = [int(place) for place, name in places if name in unknown]
    return document | {
        "l1": 0.0,
        "standardize": False,
        "covariance": covariance and covariance | {"undetermined": undetermined},
    }


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    def reals(values: Any, *shape: int) -> np.ndarray:
        return np.array(values, np.float64).reshape(shape)  # Kernels trust these sizes.

    columns, names = tuple(document["columns"]), tuple(document["names"])
    levels = {
        name: tuple(document["levels"][name]) for name in columns if name in document["levels"]
    }
    terms = Terms(
        columns,
        document["named"],
        levels,
        tuple(document["with_reference"]),
        document["target"],
        document["offset"],
    )
    record = FitRecord(
        **{key: document[key] for key in _DETAILS}, warnings=tuple(document["warnings"])
    )
    if (
        names != (INTERCEPT,) * record.fit_intercept + terms.names
        or document["family"] not in FAMILIES
    ):
        raise ValueError("its names or family do not fit")

    classes, width, uncertainty = document["classes"], len(terms.names) + 1, None
    rows = [len(classes["labels"])] if document["family"] == "multinomial" else []
    if saved := document["covariance"]:
        size = math.prod(rows) * width
        uncertainty = Uncertainty(
            saved["kind"],
            reals(saved["root"], -1, size),
            reals(saved["shift"], width - 1),
            np.arange(size).reshape(-1, width)[:, width - len(names) :].ravel(),
            np.arange(size)[saved["undetermined"]].tolist(),
            None if saved["limits"] is None else reals(saved["limits"], -1, size),
            saved["df"],
            saved["n_clusters"],
        )
    return {
        **{key: document[key] for key in _COUNTS},
        **{key: tuple(document[key]) for key in _NAMES},
        **{key: None if document[key] is None else float(document[key]) for key in _FIGURES},
        "params": reals(document["params"], *rows, len(names)),
        "classes": classes and np.array(classes["labels"], classes["dtype"]),
        "history": tuple(Iteration(row[0], *map(float, row[1:])) for row in document["history"]),
        "_terms": terms,
        "_record": record,
        "_uncertainty": uncertainty,
    }


def read_fields(path: Any) -> dict[str, Any]:
    document = _read_document(path)
    try:
        return _fields(_from_version_1(document) if document["format_version"] == 1 else document)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Save the model again.") from None

"""The model file: a model's state as strict JSON, with a checksum. docs/files.md describes it."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastmle.errors import InputError
from fastmle.model.state import VERSION
from fastmle.support.atomic import Output, writing
from fastmle.support.checks import require_known_version

FORMAT = "fastmle model"
_OPENING = f'{{\n"format": "{FORMAT}",'.encode()
# A larger file is not parsed just to learn whether it is a model that someone has reformatted.
_MOST_PARSED = 2**28


def _is_model(path: Path) -> bool:
    """Whether the file is a model. A cut or edited one counts, so that it can be saved over."""
    with path.open("rb") as file:
        head = file.read(len(_OPENING))
    if head == _OPENING:
        return True
    if b"{" not in head or path.stat().st_size > _MOST_PARSED:
        return False
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(document, dict) and document.get("format") == FORMAT


MODEL_FILE = Output("a fastmle model", _is_model)


def strict(value: Any) -> Any:
    """JSON has no infinity or NaN, so those become the strings that float() reads."""
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | list):  # A tuple holds only names or levels.
        return [*map(strict, value)]
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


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


def encoded(state: dict[str, Any]) -> Any:
    """Convert a model's state to JSON's types."""
    return strict(state | {"classes": _write_classes(state["classes"])})


def write_document(content: dict[str, Any], path: Any) -> None:
    document = {"format": FORMAT, **content}
    document["sha256"] = _checksum(document)
    lines = (
        f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in document.items()
    )
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if hasattr(path, "write"):
        try:
            path.write(text if hasattr(path, "encoding") else text.encode())
        except (OSError, ValueError) as error:
            raise InputError(
                f'{name_of(path)} cannot be written ({error}). Open it with mode "w" or "wb".'
            ) from None
        return
    with writing(path, MODEL_FILE) as file:
        file.write(text.encode())


def name_of(file: Any) -> Any:
    """Return the name that messages use for a path or an open file."""
    return getattr(file, "name", "The open file") if hasattr(file, "read") else file


def read_document(file: Any) -> dict[str, Any]:
    path = name_of(file)
    try:
        document = json.loads(
            file.read() if hasattr(file, "read") else Path(file).expanduser().read_bytes()
        )
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or no model: it is not JSON ({error}). Save it again."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a fastmle model. Use a file from Model.save or --out.")
    version = document.get("format_version")
    require_known_version(path, version, VERSION)
    if version not in range(1, VERSION + 1) or document.get("sha256") != _checksum(document):
        raise InputError(
            f"{path} is damaged or edited: its checksum is wrong. Save the model again."
        )
    return document


@contextmanager
def reading(name: Any) -> Iterator[None]:
    """Report any error that a document's contents cause as a damaged file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{name} is damaged ({error!r}). Save the model again.") from None


def decoded(document: dict[str, Any]) -> dict[str, Any]:
    """Return the model's state from a document, with its classes as an array."""
    classes = document["classes"]
    return document | {"classes": classes and np.array(classes["labels"], classes["dtype"])}

"""A tree of plain values on disk: a NumPy `.npz` archive of its arrays, with a JSON manifest that arranges them."""

import json
import os
import uuid
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxortho._runtime.exceptions import require
from jaxortho._storage.keys import key_as_json, key_from_json

# Reads a node that is none of the plain kinds.
OtherNode = Callable[[dict[str, Any], Callable[[Any], Any]], Any]


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """As JSON, with its arrays put in `arrays`."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and np.isfinite(value)):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[encode(key, arrays), encode(own, arrays)] for key, own in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [encode(own, arrays) for own in value]}
    array = np.asarray(value)
    if array.dtype.kind in "OT":
        return {"objects" if array.dtype == object else "strings": [key_as_json(own) for own in array.tolist()]}
    arrays[name := f"array{len(arrays)}"] = array
    return {"array" if isinstance(value, np.ndarray) or array.ndim else "scalar": name}


def decode(node: Any, arrays: Mapping[str, np.ndarray], other: OtherNode | None = None) -> Any:
    if not isinstance(node, dict):
        return node
    inner, (tag, content) = partial(decode, arrays=arrays, other=other), next(iter(node.items()))
    readers: dict[str, Callable[[], Any]] = {
        "dict": lambda: {inner(key): inner(own) for key, own in content},
        "list": lambda: list(map(inner, content)),
        "tuple": lambda: tuple(map(inner, content)),
        "objects": lambda: np.fromiter(map(key_from_json, content), object, len(content)),
        "strings": lambda: np.array(content, np.dtypes.StringDType()),
        "array": lambda: arrays[content],
        "scalar": lambda: arrays[content][()],
    }
    return other(node, inner) if other and tag not in readers else readers[tag]()


def write_archive(path: Path, version: int, tree: Any) -> None:
    """The file is replaced whole or not at all."""
    arrays: dict[str, Any] = {}
    manifest = {"format": "jaxortho", "version": version, "content": encode(tree, arrays)}
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            temporary.chmod(path.stat().st_mode)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def read_archive(file: Any) -> tuple[int, Any, dict[str, np.ndarray]]:
    """Its version, and what `decode` takes."""
    require(zipfile.is_zipfile(file), "it is not a whole archive")
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        manifest = json.loads(arrays["manifest"].tobytes())
        require(manifest["format"] == "jaxortho", "another program wrote it")
        return manifest["version"], manifest["content"], dict(arrays)

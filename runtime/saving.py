"""Saved solutions: a zip archive of versioned JSON and `.npy` arrays. `docs/saved-solutions.md` has the format.

A record is stored under its class's name, field by field. Renaming either therefore changes the format,
and needs a new version with a migration.
"""

import dataclasses
import hashlib
import json
import math
import pkgutil
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup import runtime
from infsup.backends import conic
from infsup.model import operators
from infsup.model.errors import ModelError, Source
from infsup.model.operators import Array
from infsup.runtime.data import Channel
from infsup.runtime.files.atomic import replacing
from infsup.runtime.procedure import Deferred, Designed, Procedure

FORMAT, VERSION = "infsup solution", 1
_MANIFEST, _DIGEST = "manifest.json", "sha256"
_LARGEST_EXPANSION = 100  # entries are written uncompressed, so far more than this is a bomb


def save(path: Path, source: Source, designs: Sequence[Designed]) -> None:
    arrays: dict[int, tuple[str, Array]] = {}
    targets = [_encode(design, arrays) for design in designs]
    model = {"name": Path(source.name).name, "text": source.text, "given": source.given}
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "model": model, "targets": targets}).encode()
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for name, array in arrays.values():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_DIGEST), _digest(manifest, (array for _, array in arrays.values())))


def restore(path: Path) -> tuple[Source, list[Designed]]:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(path, archive)
    except ModelError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # zipfile, json and NumPy each fail in many ways on a damaged file
        raise damaged(path, error) from error


def damaged(path: Path, error: Exception) -> ModelError:
    remedy = "make it again with `infsup run MODEL --save FILE`"
    return ModelError(f"{path} is not a saved solution, or is damaged", None, str(error), remedy)


def _read(path: Path, archive: zipfile.ZipFile) -> tuple[Source, list[Designed]]:
    if sum(entry.file_size for entry in archive.infolist()) > _LARGEST_EXPANSION * path.stat().st_size + 1e8:
        raise ValueError("it unpacks to far more than its size")
    text = archive.read(_MANIFEST)
    manifest = json.loads(text)
    if manifest["format"] != FORMAT:
        raise ValueError("it has another format")
    if manifest["version"] > VERSION:
        found = f"{path} has format version {manifest['version']}, and this release reads up to {VERSION}"
        raise ModelError(found, None, "upgrade infsup")
    arrays = {}
    for index in range(sum(name.endswith(".npy") for name in archive.namelist())):
        with archive.open(name := f"{index}.npy") as entry:
            arrays[name] = np.lib.format.read_array(entry, allow_pickle=False)
    # The risk was proved for these numbers and no others.
    if archive.read(_DIGEST).decode() != _digest(text, arrays.values()):
        raise ValueError("it has changed since it was saved")
    designs = [_decode(target, arrays) for target in manifest["targets"]]
    if not all(map(_has_sound_names, designs)):
        raise ValueError("a target is not a designed procedure")
    model = manifest["model"]
    return Source(str(model["name"]), str(model["text"]), tuple(map(str, model["given"]))), designs


def _digest(manifest: bytes, arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256(manifest)
    for array in arrays:
        digest.update(f"{array.dtype.str}{list(array.shape)}".encode())
        digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.hexdigest()


@cache
def record_types() -> Mapping[str, Any]:
    """The only classes that a file can name: the records of the runtime, the operators and the cones."""
    names = [module.name for module in pkgutil.walk_packages(runtime.__path__, f"{runtime.__name__}.")]
    modules = [operators, conic, *(import_module(name) for name in names if ".files" not in name)]
    return {
        name: member
        for module in modules
        for name, member in vars(module).items()
        if isinstance(member, type) and member.__module__ == module.__name__
        if dataclasses.is_dataclass(member) or issubclass(member, Enum | tuple)
    }


def _encode(value: Any, arrays: dict[int, tuple[str, Array]]) -> Any:
    name = type(value).__name__
    if record_types().get(name) is type(value):
        if isinstance(value, Enum):
            return {"enum": name, "value": value.value}
        keys = getattr(value, "_fields", None) or [each.name for each in dataclasses.fields(value) if each.init]
        return {"record": name, "fields": {key: _encode(getattr(value, key), arrays) for key in keys}}
    if sp.issparse(value):
        rows = value if value.format in ("csr", "csc") else value.tocsr()
        return {
            rows.format: _encode([rows.data, rows.indices, rows.indptr], arrays),
            "shape": list(map(int, rows.shape)),
        }
    match value:
        case np.ndarray():
            return {"array": arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))[0]}
        case np.generic():
            return _encode(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(entry, arrays) for entry in value]
        case tuple() if name == "tuple":
            return {"tuple": _encode(list(value), arrays)}
        case Mapping():
            return {"pairs": [_encode(list(pair), arrays) for pair in value.items()]}
        case Deferred():
            return {"deferred": _encode(value.get(), arrays)}
    raise TypeError(f"a procedure may not hold a {name}")


def _has_sound_names(design: Any) -> bool:
    """What is looked up before a procedure is used. A fault in anything else shows on use."""
    if not (isinstance(design, Designed) and isinstance(design.procedure, Procedure)):
        return False
    channels = design.procedure.channels
    is_named = all(isinstance(channel, Channel) and isinstance(channel.name, str) for channel in channels)
    return is_named and isinstance(design.name, str)


def _decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"record": name, "fields": fields}:
            return record_types()[name](**{key: _decode(entry, arrays) for key, entry in fields.items()})
        case {"enum": name, "value": member}:
            return record_types()[name](member)
        case {"csr": parts, "shape": shape} | {"csc": parts, "shape": shape}:
            matrix = (sp.csr_array if "csr" in value else sp.csc_array)(tuple(_decode(parts, arrays)), shape=shape)
            matrix.check_format(full_check=True)
            return matrix
        case {"array": name}:
            return arrays[name]
        case {"float": text}:
            return float(text)
        case {"tuple": entries}:
            return tuple(_decode(entries, arrays))
        case {"pairs": pairs}:
            return dict(_decode(pairs, arrays))
        case {"deferred": entry}:
            return Deferred(_decode(entry, arrays))
        case list():
            return [_decode(entry, arrays) for entry in value]
    return value

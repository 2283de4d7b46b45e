"""A nest of dicts, lists, tuples, JSON values and arrays, as one checksummed .npz file."""

import json
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from munchausen.spec import Tree
from munchausen.storage.files import atomic, check_version, reading

FORMAT = 3
_INDEX = "index.json"


def write_archive(path: Path, tree: Tree, *, compress: bool = False) -> None:
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic(path) as file, zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:

        def encode(node: Any) -> Any:
            if isinstance(node, np.ndarray):
                name = f"{len(archive.filelist)}.npy"
                with archive.open(name, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, node, allow_pickle=False)
                return {"array": name}
            if isinstance(node, dict):
                return {"dict": {key: encode(value) for key, value in node.items()}}
            if isinstance(node, list | tuple):
                return {"list" if isinstance(node, list) else "tuple": [*map(encode, node)]}
            return node

        archive.writestr(_INDEX, json.dumps({"format": FORMAT, "tree": encode(tree)}))


def read_archive(path: Path, *, arrays: bool = True, without: Collection[str] = ()) -> Tree:
    """Without `arrays`, only the index is read, and each array stays a reference. Keys `without` are left out."""
    with reading(path), zipfile.ZipFile(path) as archive:

        def decode(node: Any) -> Any:
            match node:
                case {"array": name} if arrays:
                    with archive.open(name) as member:
                        array = np.lib.format.read_array(member, allow_pickle=False)
                        member.read()  # The checksum is compared only at the member's end.
                    return array
                case {"dict": items}:
                    return {key: decode(value) for key, value in items.items() if key not in without}
                case {"list": items}:
                    return [*map(decode, items)]
                case {"tuple": items}:
                    return (*map(decode, items),)
            return node

        index = json.loads(archive.read(_INDEX))
        check_version(path, index["format"], FORMAT)
        return decode(index["tree"])


def archive_format(path: Path) -> int:
    with reading(path), zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(_INDEX))["format"]

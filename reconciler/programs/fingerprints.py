"""Tells one version of a program from another, our own included, without starting it."""

import hashlib
import os
import shutil
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from reconciler.programs import binaries

# Go writes a hash of the whole program into its first pages.
_HEAD = 1 << 18
_RENDERING_LIBRARIES = ("jinja2", "ruamel.yaml")


@cache
def own() -> str:
    """Of the code itself, since two builds may share a version number."""
    package, hashed = Path(__file__).parent.parent, hashlib.sha256()
    files = sorted(
        f"{folder}/{name}"
        for folder, _, names in os.walk(package)
        for name in names
        if name.endswith((".py", ".j2"))
    )
    # The top of each holds its version.
    files += (str(spec.origin) for spec in map(find_spec, _RENDERING_LIBRARIES) if spec)
    for file in files:
        hashed.update(Path(file).read_bytes())
    return hashed.hexdigest()[:20]


def of_program(name: str) -> str:
    """Of the one that a build runs."""
    return _of_file(binaries.tool(name))


def is_current(name: str, fingerprint: str) -> bool:
    """Where the program is not installed, nothing says otherwise, and it is not fetched to find out."""
    if (found := shutil.which(name)) and _of_file(Path(found)) == fingerprint:
        return True
    program = binaries.at_hand(name)
    return program is None or _of_file(program) == fingerprint


def _of_file(program: Path) -> str:
    status = program.stat()
    return _hashed(program, status.st_size, status.st_ctime_ns)


@lru_cache
def _hashed(program: Path, size: int, _changed: int) -> str:
    try:
        with program.open("rb") as file:
            return hashlib.sha256(b"%d %b" % (size, file.read(_HEAD))).hexdigest()[:12]
    except PermissionError:
        return f"{size} bytes"

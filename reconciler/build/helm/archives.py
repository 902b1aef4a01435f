"""Packed subcharts. helm gets only archives that we wrote, so it sees no file that we did not."""

import gzip
import io
import posixpath
import tarfile
import zlib
from collections.abc import Mapping

from reconciler.core import limits
from reconciler.core.problems import Location, failure


def unpack(archive: bytes, location: Location) -> dict[str, bytes]:
    """By their paths below its top folder."""
    too_large = failure(f"the archive unpacks to more than {limits.BUILD_BYTES >> 20} MiB", location)
    files = {}
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(archive)).read(limits.BUILD_BYTES + 1)
        if len(plain) > limits.BUILD_BYTES:
            raise too_large
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as tar:
            for number, member in enumerate(tar):
                name = member.name.replace("\\", "/")
                if number >= limits.BUILD_FILES:
                    raise failure(f"the archive holds more than {limits.BUILD_FILES:,} files", location)
                if name.startswith("/") or ".." in name.split("/"):
                    raise failure(f"{name[:200]} lies outside the archive", location)
                if member.isdir():
                    continue
                if not member.isfile() or member.issparse() or member.size < 0:
                    raise failure(f"{name[:200]} in the archive is a link or a special file", location)
                if path := name.partition("/")[2].lstrip("/"):
                    start = member.offset_data
                    files[posixpath.normpath(path)] = plain[start : start + member.size]
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, tarfile.TarError):
        raise failure("this is not a packed chart", location, "make it with helm package") from None
    return files


def pack(files: Mapping[str, bytes]) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz", compresslevel=1) as tar:
        for path, content in sorted(files.items()):
            member = tarfile.TarInfo(f"chart/{path}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return output.getvalue()

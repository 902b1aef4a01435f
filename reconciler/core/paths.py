"""Paths inside a repository."""

import posixpath


def is_inside(path: str, folder: str) -> bool:
    """A folder is inside itself. Either may lead up from the project's top."""
    inner, outer = (
        [step for step in posixpath.normpath(each).split("/") if step != "."] for each in (path, folder)
    )
    return inner[: len(outer)] == outer and ".." not in inner[len(outer) :]

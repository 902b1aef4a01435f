"""The first release's code, out of this repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASE = "4c134d4fe20a"


def unpack_release(folder):
    """Raises CalledProcessError in a clone that lacks the commit."""
    top = Path(__file__).parent.parent.parent
    archive = subprocess.run(
        ["git", "archive", RELEASE, "reconciler"], cwd=top, capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder

"""A process that stops the sandbox once its owner is gone, even if the owner was killed."""

import sys
from pathlib import Path

from reconciler.sandbox.lifecycle import Sandbox

if __name__ == "__main__":
    # The owner holds the pipe's other end and never writes, so this returns when the owner ends.
    sys.stdin.read()
    Sandbox(Path(sys.argv[1])).stop()

"""The long run, for `make chaos`."""

import argparse
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from reconciler.sandbox import Sandbox
from tests.chaos.harness import Harness
from tests.support.cluster import Cluster

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--syncs", type=int, required=True)
parser.add_argument("--data", type=Path)
asked = parser.parse_args()

with (
    TemporaryDirectory(prefix="chaos-") as folder,
    Sandbox.start(Path(folder, "sandbox")) as sandbox,
    closing(Cluster(sandbox)) as cluster,
):
    harness = Harness(cluster, Path(folder), asked.seed, asked.data)
    try:
        harness.run(asked.syncs)
    finally:
        for name, number in (*sorted(harness.struck.items()), *sorted(harness.tally.items())):
            print(f"{number:6} {name}")
print(f"seed {asked.seed}: every guarantee held through {harness.struck.total()} faulted syncs")

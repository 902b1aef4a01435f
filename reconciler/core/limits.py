"""Bounds on input, each well above real use. docs/limits.md states them for users."""

MIB = 1024 * 1024

FILE_BYTES = 16 * MIB
REPOSITORY_BYTES = 256 * MIB
FILES = 250_000
OBJECTS = 120_000
FILE_VALUES = 1_000_000
"""Keys, scalars, lists and maps. Long text counts once for every 32 characters."""
VALUES = 3_000_000
VALUES_FOR_A_DOCUMENT = 300
"""Added to a project's VALUES as each is read, so that a few huge documents are refused early."""
NESTING = 100
ALIAS_VALUES = 20_000
"""Values that aliases may add to a file, beyond one for each of its characters."""
KIND_DEPTH = 10
"""Of kinds that emit kinds, and of apps that declare apps."""
BASE_DEPTH = 30
"""Of kustomizations that include each other."""
BASES = 5_000
"""Of one kustomization. A base counts once for each way that leads to it."""
APPS = 5_000
FOLDERS_BYTES = 768 * MIB
"""Of all apps together."""
TEMPLATE_SECONDS = 5.0
TEMPLATE_TOTAL_SECONDS = 120.0
TEMPLATE_MEMORY = 512 * MIB
TEMPLATE_OUTPUT = 16 * MIB
BUILD_SECONDS = 30.0
"""Of one run of helm, kustomize or sops."""
BUILD_FILES = 100_000
BUILD_BYTES = 64 * MIB
"""Of a chart, or of what a kustomization takes in."""
BUILD_MEMORY = 1024 * MIB
BUILD_OUTPUT = 32 * MIB

CEL_SECONDS = 1.0
"""Of processor time, for one expression on one object."""
CEL_TOTAL_SECONDS = 30.0
CEL_MEMORY = 512 * MIB
REQUEST_BYTES = 3 * MIB
"""Of a request to `run`."""
RELEASE_NAME = 53
"""Helm's own."""

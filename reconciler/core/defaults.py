"""Defaults that the command line shows and the engine uses."""

CONCURRENCY = 16
BATCH_SIZE = 250
TIMEOUT = "5m"
INTERVAL = "1m"
PORT = 8080

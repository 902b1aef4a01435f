"""The only place that knows the order of the stages: see `reconcile`. It knows no kind by name."""

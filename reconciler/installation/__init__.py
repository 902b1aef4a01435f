"""The manifests that `install` prints."""

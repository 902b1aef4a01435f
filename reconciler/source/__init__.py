"""Turns a folder, a commit or a git URL into a snapshot of files. Nothing else runs git."""

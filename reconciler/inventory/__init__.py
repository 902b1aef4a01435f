"""What a project remembers in the cluster, and its stored formats."""

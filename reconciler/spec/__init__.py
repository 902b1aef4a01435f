"""What users write: YAML as kubectl reads it, the settings, and the field types that kinds share."""

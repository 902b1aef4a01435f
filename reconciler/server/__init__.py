"""What `run` serves over HTTP. It reads what the controller has published, and starts no work."""

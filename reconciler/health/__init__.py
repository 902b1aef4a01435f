"""Whether a live object has become what it asks for, and why not. Only `assessor` does I/O."""

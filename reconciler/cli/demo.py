def demo() -> None:
    """Tour."""

"""Carries a Plan out, or has the server dry-run it. It decides nothing."""

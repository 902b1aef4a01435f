"""Carries a plan out, or has the server rehearse it: batches, health and pruning."""

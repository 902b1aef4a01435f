"""`run`: a work queue, the handlers of its keys, and what they publish."""

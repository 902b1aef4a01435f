"""Results as JSON, for a terminal and as Markdown. The one place that redacts.

`document` turns a result into redacted JSON, and every other form is made from that.
"""

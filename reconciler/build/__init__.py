"""Templates in, documents out. The only importer of `jinja2`."""

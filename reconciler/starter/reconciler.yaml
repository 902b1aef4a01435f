# yaml-language-server: $schema=schemas/settings.schema.json

# Names this project's inventory in the cluster. To rename it later, use `movedFrom`.
name: "%%name"
namespace: default
vars:
  tag: "1.27"

# This tool's own image, which `install` and a GCPolicy with a `schedule` need.
# image: registry.example/reconciler:1

# targets:
#   staging: {context: staging, vars: {tag: "1.28"}}
#   production: {context: production}

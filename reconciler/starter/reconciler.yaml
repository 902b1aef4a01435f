# yaml-language-server: $schema=schemas/settings.schema.json

# Names this project's inventory in the cluster. To rename it later, use `movedFrom`.
name: "%%name"
namespace: default
vars:
  tag: "1.27"

# targets:
#   staging: {context: staging, vars: {tag: "1.28"}}
#   production: {context: production}

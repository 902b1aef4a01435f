# yaml-language-server: $schema=schemas/settings.schema.json
# This folder is itself a project: `reconciler demo` syncs it to a sandbox.
name: demo
namespace: shop
vars:
  tag: "1.4"

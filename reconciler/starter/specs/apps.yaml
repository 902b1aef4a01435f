# yaml-language-server: $schema=../schemas/app.json
# Each team's folder is an app, which fails, is suspended and rolls back by itself.
# Apps are optional: specs and manifests can also lie here, under specs/.
apiVersion: reconciler.dev/v1
kind: App
metadata:
  name: "%%{team}-web"
spec:
  path: apps/web
  allow: {} # Only its own namespace, and nothing cluster-wide.
  # namespace: web
  # createNamespace: true
  # rollback: OnFailure
---
apiVersion: reconciler.dev/v1
kind: App
metadata:
  name: "%%{team}-ops"
spec:
  path: apps/ops

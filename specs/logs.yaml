# yaml-language-server: $schema=../schemas/globalservice.json
apiVersion: reconciler.dev/v1
kind: GlobalService
metadata: {name: logs, namespace: ops}
spec:
  image: registry.example/logs:2
  constraints: ["role==frontend", "node.platform.os==linux"]
  mounts: ["/var/log:ro"]

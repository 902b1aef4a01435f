# yaml-language-server: $schema=../../schemas/globalservice.json
apiVersion: reconciler.dev/v1
kind: GlobalService
metadata:
  name: logs
spec:
  image: busybox:1.37
  command: [sh, -c, "while true; do ls /var/log; sleep 60; done"]
  constraints: ["node.platform.os==linux"]
  mounts: ["/var/log:ro"]

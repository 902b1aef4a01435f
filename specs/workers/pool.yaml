apiVersion: reconciler.dev/v1
kind: WorkerPool
metadata: {name: compute, namespace: workers}
spec:
  worker: {image: "registry.example/{type}:1.4", ports: [8080]}
  replicas: {combine: max, min: 1, max: 20}
  liveClaims:
    - {apiVersion: v1, kind: ConfigMap, selector: {app: graph}, groupBy: example.com/worker}
  maxTypes: 10

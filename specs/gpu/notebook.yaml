apiVersion: reconciler.dev/v1
kind: GPUComposition
metadata: {name: notebook, namespace: ml}
spec:
  model: A100
  size: 4
  workload: {image: "registry.example/notebook:1", gpusPerPod: 2}

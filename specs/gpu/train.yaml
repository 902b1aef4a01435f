apiVersion: reconciler.dev/v1
kind: GPUComposition
metadata: {name: train, namespace: ml}
spec:
  model: A100
  size: 8
  placement: Any
  workload: {image: "registry.example/train:1", gpusPerPod: 2}

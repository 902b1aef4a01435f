apiVersion: reconciler.dev/v1
kind: GCPolicy
metadata: {name: finished, namespace: etl}
spec:
  target: {apiVersion: v1, kind: Pod, selector: {app: etl}}
  strategy: OnCompletion
  after: 5m

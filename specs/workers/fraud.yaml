apiVersion: reconciler.dev/v1
kind: ClaimSet
metadata: {name: fraud, namespace: analytics}
spec:
  pool: workers/compute
  claims: [{type: tokenizer}, {type: embedder, replicas: 2}]

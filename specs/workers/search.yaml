apiVersion: reconciler.dev/v1
kind: ClaimSet
metadata: {name: search, namespace: shop}
spec:
  pool: workers/compute
  claims: [{type: tokenizer}, {type: ranker}]

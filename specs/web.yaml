# A kind of this project's own: see templates/webapp.yaml.j2 and schemas/webapp.json.
apiVersion: reconciler.dev/v1
kind: WebApp
metadata:
  name: web
  annotations:
    reconciler.dev/restart-on: ConfigMap/shop/web-settings
spec:
  image: registry.example/web
  replicas: 2
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-settings
data:
  currency: EUR

namespace: shop
resources:
  - base
patches:
  - path: token.yaml

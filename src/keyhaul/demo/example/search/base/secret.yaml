apiVersion: v1
kind: Secret
metadata:
  name: search
stringData:
  token: placeholder

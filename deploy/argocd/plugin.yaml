apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: keyhaul
spec:
  discover:
    find:
      command: [keyhaul, argocd, discover]
  generate:
    command: [keyhaul, argocd, generate]
  parameters:
    static:
      - name: path
        tooltip: Folders to render, from the application's. The default is that folder itself.
        collectionType: array
      - name: values-files
        tooltip: For a Helm chart, its values files in order. Any of them may be encrypted.
        collectionType: array
      - name: sops-ignore-mac
        tooltip: Accept SOPS files that were edited by hand.
        itemType: boolean
      - name: offline
        tooltip: Fetch no remote base or chart.
        itemType: boolean

- id: keyhaul-check
  name: keyhaul check
  description: Finds secrets in clear, wrong recipients and manifests that do not render.
  entry: keyhaul check --no-keys --offline
  language: python
  # Any file can be a secret, and deleting one can break a kustomization.
  always_run: true
  pass_filenames: false

apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: cache
  namespace: shop
spec:
  interval: 10m
  chart:
    spec:
      chart: ./cache/chart
      sourceRef:
        kind: GitRepository
        name: flux-system
        namespace: flux-system
  values:
    password: ENC[AES256_GCM,data:recqgrf506gbbLfEN58O8pzsKw==,iv:ExRKSiOsJVAL0dH+d1m/KF8aTsOEGo6gaIvkV1+eQ+8=,tag:ye3mtoa20kmiqQQrGfbgEA==,type:str]
sops:
  age:
    - enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSAxMG9wMCsxRmQ2L2Jxb01s
        ZDdzRDg5VXE1OW5iWmZCNkxySUlGcGlMamlBCkplSEtaRGhwU0tGTkRQbWpSVE44
        R2Vvb0JrbnN6dk51bUtId09rMU03L0kKLS0tIHBkWDB2a1JySVJVaWFOUm91SklO
        N0E3cSt1QkNKRXBPbkRmTjlyN3JMcjQKc5l+/K3bOiFBHRkrpsGj0Cvkg4/IUmAP
        Eiu+8n3A8KhKNl9ezSck+GzfLBmOcB+Dsh4h0CBJ7hp68fYtnwoQwQ==
        -----END AGE ENCRYPTED FILE-----
      recipient: age1n9gvelme8kuyzquwzkdl6hsc8leywvtvkxqy3ffjgdg6zpuk6g5qeufncp
  encrypted_regex: ^password$
  lastmodified: "2026-12-25T13:56:13Z"
  mac: ENC[AES256_GCM,data:Ez2tbwrQCq5AgMhCEb3WSokq5WFljAx6gK3R74rvOX+DgnxnYKqnwDjW0n+KQ6nAGytjPlse+2A26bjvRsQlvKBIHooTxxElmI4w33WuxDcjfk7wGL+/1lNyl2xlngPTmqdREfUQplOSedVmR00G6qPDltEFqqKjGRsqlZMsJpo=,iv:vRrUpVmFn9w1mR3vDMWED/YGz5/YE4exZ3s1RSjLzZU=,tag:QFVD4KP6FwAUqeRvZCrdvg==,type:str]
  version: 3.13.1

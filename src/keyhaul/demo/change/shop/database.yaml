apiVersion: v1
kind: Secret
metadata:
  name: database
  namespace: shop
stringData:
  password: ENC[AES256_GCM,data:FAYOaRn5vA10PgvrNoKtbOYIhsC9,iv:R4LskcxQ4z3LB4K03M/QWYMnriJkqluXwUjnmZA6h/0=,tag:XzJUfezB67K7XkbNZIicxw==,type:str]
sops:
  age:
    - enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSA1MTE3ZUx4Um9kVHlQclE0
        UFJubTB0bDVtTjUraEhvbHREajFYc3o0UWw0CjBHcENDb0NiSjZjcCsvSlcrK2Vw
        cVFZYTROQm5PODlqMThIVTdBa0hsRFkKLS0tIEQ3UFVSakZqSFRONTVOME9nbHJn
        dXo2ZGFhQmVReEIydDJSVmFmRVVBYk0K5jP4nu0yY85/xRhvzQRmHWZw0P0vPeSx
        tbiyCZtcgOmqFOFcvjyTpXyMU37g/HUcWm1ebAxVdmxiqtgMDEKQLw==
        -----END AGE ENCRYPTED FILE-----
      recipient: age1n9gvelme8kuyzquwzkdl6hsc8leywvtvkxqy3ffjgdg6zpuk6g5qeufncp
  encrypted_regex: ^(data|stringData)$
  lastmodified: "2026-12-25T12:54:29Z"
  mac: ENC[AES256_GCM,data:wQGO7yrfU15h0jmJ5CLpb+H7UH7w8SoFNJQ9xmcIz7CrwnjNQfc+zOK9AaXck7FO4D+tDnPnnR8Irizh76Yq6Hw265Xzzf9lQVzkhrSzfp+ZhdfBGvcrgoCD/ITKgJdOQQXw7UAffVK1SAswvgCs3xKZrWAEeGAKg90Hjr+8f/E=,iv:Qz08FLOIK9rIzIElJ6lS/l1K2o0TwL7FiKtQIYluDjQ=,tag:w/eCBVmCXMkfnrvj47+/YQ==,type:str]
  version: 3.13.1

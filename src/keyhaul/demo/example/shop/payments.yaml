apiVersion: v1
kind: Secret
metadata:
  name: payments
  namespace: shop
stringData:
  api-key: ENC[AES256_GCM,data:c2wCPH+WvPnS2SwTb+2HWAg=,iv:xghW2MuXsrHZP+70ChKvss+jpHGsusvs/wYnigePq4s=,tag:h5ayJS6yDY5wV2MZEkFhTw==,type:str]
sops:
  encrypted_regex: ^(data|stringData)$
  lastmodified: "2026-12-25T12:54:29Z"
  mac: ENC[AES256_GCM,data:pb4Vj3xdX42grZH1jhHBNW4q1DQxRY5CSThOQMESStWzzMx2Gvy2jBRt2v2Cqh3daNBHy8DGCguU3jRPBVfjw6iwRkW9yjlLQDDZ/7uJ9MzKgRV3PjOPTan4JgLEVCq8hdbZh3Mn0wnYVHL7J5QdaSDCoAjXO6cU9WqzzuazkrE=,iv:joumYPlmUn8x9V1aZ4Q6v/SvpLeOO0KtQ+SIflQ55oA=,tag:av1Xl4dTkgTa1TTwGLeFEQ==,type:str]
  pgp:
    - created_at: "2026-12-25T12:54:29Z"
      enc: |-
        -----BEGIN PGP MESSAGE-----

        hF4D08I7ytTLGF8SAQdA7qF4I08A6BFlRtoQr98lDcs4z1uC9jQ6ApUBMxYKAy4w
        Cmj8lQRM6HcbE/qPK75oeA7Qsf2W/AXo04NOc2dhpBZPg9DNDcgCFlrov7L01dtb
        0lwBTeA6scSqeBmB+MhaVwWHOihDMfymlkBFF751Q9toYPErE/TC4dAoBHrKcjNE
        2iyRMqVjTPRjbhgGg9jL7BpgcH6XC0RNAdjcbdC5p+/ZP07uG0W0keL0zKu2ew==
        =ZbBA
        -----END PGP MESSAGE-----
      fp: 145AAEEAAAFD9DBEBF820B6DD3FA7A63A32DE5E9
  version: 3.13.1

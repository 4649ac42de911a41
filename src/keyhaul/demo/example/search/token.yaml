apiVersion: v1
kind: Secret
metadata:
  name: search
stringData:
  token: ENC[AES256_GCM,data:VPDIprEHKmdxJhCtA0pm/hmW,iv:stp45e5QdHAhT2s+iBSUJI8T36iBAx6Bv1xSkjdst2M=,tag:yX48M3P/C9LQ95pAAvS1dw==,type:str]
sops:
  age:
    - enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSA3UFdsc0d6YnlPZUhjbTdm
        QVVoTWVHSDdzZVBrdmg4YTlYLzVqcFJ6Slg0CkFrNVpSekNMa3JYUXVrT2hQVTNS
        QUVweXFhbW5DT3pRc3RvRFc2T1k2WkUKLS0tIFJ3RUNFWjlPeW9uQzBCaWVISFRn
        OXdzTzdmMzBDUTVPa0ROMWFNMFNlNmsK0kj3l3BImNz4bY1y+5lzPZOEER6J+oSG
        WL+T+Vb2wrDlMUpj8YappR3edkHvXTqBzasXiTRtxXwEzzA8UuNZPw==
        -----END AGE ENCRYPTED FILE-----
      recipient: age1n9gvelme8kuyzquwzkdl6hsc8leywvtvkxqy3ffjgdg6zpuk6g5qeufncp
  encrypted_regex: ^(data|stringData)$
  lastmodified: "2026-12-25T13:29:27Z"
  mac: ENC[AES256_GCM,data:m7Zqdc/IxVm/E9JO2yuWkoyXE7uKmVhxUSFKbdGjo7N8SRiEVR8W0D+PRqbGQPwHkgo6M977ci7jmL0yMy/kCpATdDpTPig/adBgZ5ft6Bv8Pko002n6qq5wAn1LiApKe+65k8ri/Kjeho5dBSubmvMqoPHEV4LoCZZtVkJDhHU=,iv:rns8/c6/Y14OBSPON+1eem0/UT1W20b8BnPRVqFu4H8=,tag:2KGtF/3S9W0EAXMhGOdxnw==,type:str]
  version: 3.13.1

apiVersion: v1
kind: Secret
metadata:
  name: database
  namespace: shop
stringData:
  password: ENC[AES256_GCM,data:boGMwHBJYGNwmOxZGFxMAMxU0g==,iv:VnpbOwBEd1S5/CCQotp+Y90h0rJOC9P7KsEOao0qPb8=,tag:vKQ8tIMfkTPqAXgFHhIXWQ==,type:str]
sops:
  age:
    - enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSAvZnJ2OS95Wld4aDRVU3Bp
        bzRZL2I0NDdkcnlIbEpQQUJwRTVHOTFIVWgwCjhqaXUwcEMvbzZvRmRINloxaDVs
        RXYyMFpQYm9YTDdEVzR5VE1EVS9UVTAKLS0tIGFjKzBXTGYxNHBjeEJkYnJrN05t
        aWVuS1ZvZURtd0FDOWtJVGNobDVsRGsKYGKmctJb3z30ZpSaXHBfbBNwmHNnVN8q
        fY/ItoDFSmDiUxFpQn7M8goHYsLTdLno69QXnL/z0LN2sSykm+vxFA==
        -----END AGE ENCRYPTED FILE-----
      recipient: age1n9gvelme8kuyzquwzkdl6hsc8leywvtvkxqy3ffjgdg6zpuk6g5qeufncp
  encrypted_regex: ^(data|stringData)$
  lastmodified: "2026-12-25T12:54:29Z"
  mac: ENC[AES256_GCM,data:/xjkYk2nKD3aU3277c/lhqSDZ6SVMbM12l5z3YThLzN4lhn2OCHsucCNHVGpU4JVMfo2DR9wWkSbGPW/QYtytFOWhHCIIkOPy3GdgrTFpXInRzxKmcyFIeN8C8XZ1YPxBfpf4q9AoqMT7AYZMEjn4iA0AG3hMk8/GJux7tGVOLo=,iv:Bz/aIAMeuUJdG9SGVW972bMMXbVkGJDQi1QOZSlzJn4=,tag:5oLCDYw0YzGGL6URBw7RmA==,type:str]
  version: 3.13.1

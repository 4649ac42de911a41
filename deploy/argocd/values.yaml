# Values for the argo-cd Helm chart. docs/moving.md explains the image and the key Secret.
configs:
  cmp:
    create: true
    plugins:
      keyhaul:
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

repoServer:
  extraContainers:
    - name: keyhaul
      image: example.invalid/your-image-with-keyhaul:tag
      command: [/var/run/argocd/argocd-cmp-server]
      env:
        - {name: KEYHAUL_KEYS, value: /etc/keyhaul/keys}
        - {name: KEYHAUL_STAGING_DIR, value: /run/keyhaul}
        - {name: HOME, value: /tmp/home}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: var-files, mountPath: /var/run/argocd}
        - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
        - {name: keyhaul-plugin, mountPath: /home/argocd/cmp-server/config/plugin.yaml, subPath: keyhaul.yaml}
        - {name: keyhaul-tmp, mountPath: /tmp}
        - {name: keyhaul-staging, mountPath: /run/keyhaul}
        - {name: keyhaul-keys, mountPath: /etc/keyhaul/keys, readOnly: true}
  volumes:
    - {name: keyhaul-plugin, configMap: {name: argocd-cmp-cm}}
    - {name: keyhaul-tmp, emptyDir: {}}
    - {name: keyhaul-staging, emptyDir: {medium: Memory}}
    - {name: keyhaul-keys, secret: {secretName: keyhaul-keys}}

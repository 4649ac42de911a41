{{- include "keyhaul.checkValues" . }}
{{- $trust := include "keyhaul.trust" . | fromJson }}

{{- /* Each becomes a volume, and the option that names its folder or its one entry. */}}
{{- $secrets := list }}
{{- range $index, $name := .Values.keySecrets }}
{{- $secrets = append $secrets (dict "volume" (print "keys-" $index) "option" "keys" "secretName" $name) }}
{{- end }}
{{- with .Values.git.credentialsSecret }}
{{- $secrets = append $secrets (dict "volume" "git" "option" "git-credentials" "secretName" .) }}
{{- end }}
{{- range $volume, $entry := dict
  "webhook-secret" .Values.webhook
  "notify-url" .Values.notifications.generic
  "slack-url" .Values.notifications.slack }}
{{- if $entry.secretName }}
{{- $secrets = append $secrets (merge (dict "volume" $volume "option" (print $volume "-file")) $entry) }}
{{- end }}
{{- end }}
{{- $signing := .Values.git.signingKey | default dict }}
{{- range $volume, $key := dict "git-signing-key" $signing.key "git-signing-passphrase" $signing.passphraseKey }}
{{- if and $signing.secretName $key }}
{{- $secrets = append $secrets (dict "volume" $volume "option" (print $volume "-file") "secretName" $signing.secretName "key" $key) }}
{{- end }}
{{- end }}

{{- $receives := or (.Values.receivers).enabled (.Values.receivers).aliasNamespace }}
{{- $args := list "run" .Values.git.url }}
{{- with .Values.git.ref }}{{ $args = append $args (print "--ref=" .) }}{{ end }}
{{- range .Values.git.paths }}{{ $args = append $args (print "--path=" .) }}{{ end }}
{{- if .Values.git.readonly }}{{ $args = append $args "--git-readonly" }}{{ end }}
{{- with .Values.git.user }}{{ $args = append $args (print "--git-user=" .) }}{{ end }}
{{- with .Values.git.email }}{{ $args = append $args (print "--git-email=" .) }}{{ end }}
{{- if eq (toString (.Values.imageAutomation).enabled) "false" }}{{ $args = append $args "--no-image-automation" }}{{ end }}
{{- with .Values.rootChart }}
{{- with .releaseName }}{{ $args = append $args (print "--release-name=" .) }}{{ end }}
{{- range .valueFiles }}{{ $args = append $args (print "--values=" .) }}{{ end }}
{{- range $option, $pairs := dict "set" .set "set-string" .setString }}
{{- range $pairs }}{{ $args = append $args (print "--" $option "=" .) }}{{ end }}
{{- end }}
{{- end }}
{{- with .Values.rootJsonnet }}
{{- if .enabled }}{{ $args = append $args "--jsonnet" }}{{ end }}
{{- if .recurse }}{{ $args = append $args "--jsonnet-recurse" }}{{ end }}
{{- range $option, $given := dict "lib" .libs "ext-str" .extStr "ext-code" .extCode "tla-str" .tlaStr "tla-code" .tlaCode }}
{{- range $given }}{{ $args = append $args (print "--jsonnet-" $option "=" .) }}{{ end }}
{{- end }}
{{- end }}
{{- if .Values.prune }}{{ $args = append $args "--prune" }}{{ end }}
{{- if .Values.roll }}{{ $args = append $args "--roll" }}{{ end }}
{{- with .Values.tenants.defaultServiceAccount }}{{ $args = append $args (print "--default-service-account=" .) }}{{ end }}
{{- if .Values.tenants.noCrossNamespaceRefs }}{{ $args = append $args "--no-cross-namespace-refs" }}{{ end }}
{{- if .Values.tenants.noRemoteBases }}{{ $args = append $args "--no-remote-bases" }}{{ end }}
{{- range .Values.tenants.shareKeysWith }}{{ $args = append $args (print "--share-keys-with=" .) }}{{ end }}
{{- $args = concat $args (list
  (print "--namespace=" (coalesce .Values.defaultNamespace (first (.Values.namespaces | default list)) "default"))
  (print "--git-poll-interval=" .Values.git.pollInterval)
  (print "--sync-interval=" .Values.syncInterval)
  (print "--git-verify-signatures-mode=" .Values.signatures.mode)
  (print "--log-format=" .Values.logFormat)
  "--listen=127.0.0.1:3030"
  "--listen-metrics=:3031") }}
{{- if or .Values.webhook.secretName $receives }}{{ $args = append $args "--listen-webhooks=:3032" }}{{ end }}
{{- range .Values.namespaces }}{{ $args = append $args (print "--k8s-allow-namespace=" .) }}{{ end }}
{{- range $secrets }}
{{- $args = append $args (print "--" .option "=/etc/keyhaul/" .volume (empty .key | ternary "" "/value")) }}
{{- end }}
{{- $clusters := .Values.clusters | default dict }}
{{- range $index, $each := $clusters.supplied }}
{{- $volume := print "cluster-" $index }}
{{- $secrets = append $secrets (dict "volume" $volume "secretName" $each.secretName "key" ($each.key | default "value")) }}
{{- $args = append $args (print "--remote-cluster=" $each.name "=/etc/keyhaul/" $volume "/value" (empty $each.context | ternary "" (print "#" $each.context))) }}
{{- end }}
{{- range $clusters.allowCloudLogin }}{{ $args = append $args (print "--allow-cloud-login=" .) }}{{ end }}
{{- range $clusters.allowExecPlugin }}{{ $args = append $args (print "--allow-exec-plugin=" .) }}{{ end }}
{{- range $clusters.shareWith }}{{ $args = append $args (print "--share-clusters-with=" .) }}{{ end }}
{{- if $clusters.insecureKubeconfigTLS }}{{ $args = append $args "--insecure-kubeconfig-tls" }}{{ end }}
{{- range $option, $_ := $trust }}
{{- $args = append $args (print "--" $option "=/etc/keyhaul/trust/" $option) }}
{{- end }}

{{- /* As variables, the names also serve commands run with `kubectl exec`. */}}
{{- $env := merge (dict) (.Values.env | default dict) (dict
  "KEYHAUL_NAME" (include "keyhaul.syncName" .)
  "KEYHAUL_STATE_NAMESPACE" .Release.Namespace
  "KEYHAUL_STAGING_DIR" "/run/keyhaul"
  "KEYHAUL_CACHE_DIR" "/var/cache/keyhaul"
  "HOME" "/home/keyhaul") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "keyhaul.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "keyhaul.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "keyhaul.labels" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      annotations: {{ merge (dict "checksum/trust" (toJson $trust | sha256sum)) (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ include "keyhaul.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      # A Service named keyhaul-* would set KEYHAUL_* variables, which are options.
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "keyhaul.selector" . | nindent 14 }}
      containers:
        - name: keyhaul
          {{- with .Values.image }}
          image: {{ print .repository (empty .digest | ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest)) | quote }}
          imagePullPolicy: {{ quote .pullPolicy }}
          {{- end }}
          args:
            {{- range concat $args (.Values.extraArgs | default list) }}
            - {{ include "keyhaul.literal" . }}
            {{- end }}
          env:
            {{- range $name, $value := $env }}
            - name: {{ quote $name }}
              value: {{ include "keyhaul.literal" $value }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 3031}
            {{- if or .Values.webhook.secretName $receives }}
            - {name: webhooks, containerPort: 3032}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: staging, mountPath: /run/keyhaul}
            - {name: cache, mountPath: /var/cache/keyhaul}
            - {name: home, mountPath: /home/keyhaul}
            - {name: tmp, mountPath: /tmp}
            {{- range $secrets }}
            - {name: {{ .volume }}, mountPath: /etc/keyhaul/{{ .volume }}, readOnly: true}
            {{- end }}
            {{- if $trust }}
            - {name: trust, mountPath: /etc/keyhaul/trust, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: staging
          emptyDir: {medium: Memory, sizeLimit: {{ quote .Values.stagingSize }}}
        - name: cache
          emptyDir: {sizeLimit: {{ quote .Values.cacheSize }}}
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        {{- range $secrets }}
        - name: {{ .volume }}
          secret:
            secretName: {{ quote .secretName }}
            defaultMode: 288 # 0440
            {{- with .key }}
            items: [{key: {{ quote . }}, path: value}]
            {{- end }}
        {{- end }}
        {{- if $trust }}
        - name: trust
          configMap: {name: {{ include "keyhaul.fullname" . | quote }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}

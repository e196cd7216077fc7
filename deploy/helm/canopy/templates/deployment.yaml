{{- $gpu := eq .Values.backend "gpu" }}
{{- $resources := deepCopy .Values.resources }}
{{- $nodeSelector := deepCopy .Values.nodeSelector }}
{{- $tolerations := .Values.tolerations }}
{{- if $gpu }}
  {{- $_ := merge $resources (dict "limits" (dict .Values.gpu.resourceName .Values.gpu.count)) }}
  {{- $_ := merge $nodeSelector (.Values.gpu.nodeSelector | default dict) }}
  {{- $tolerations = concat $tolerations .Values.gpu.tolerations }}
{{- end }}
{{- /* Each is mounted at /etc/canopy/NAME, and whole: a subPath mount would never be updated. */}}
{{- $secrets := dict "keys" .Values.secrets.keys "callers" (list .Values.secrets.callers) "tls" (list .Values.secrets.tls) }}
{{- with .Values.secrets.clientCa }}{{ $_ := set $secrets "client-ca" (list .) }}{{ end }}
{{- with .Values.secrets.passphrase }}{{ $_ := set $secrets "passphrase" (list .) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
{{ include "canopy.metadata" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # A surge pod would wait for ever when every GPU is taken, so an old pod makes room first.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # Clients need a moment to find a new pod before the next old one goes.
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "canopy.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "canopy.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # Service links could set CANOPY_* variables, which canopyd reads as options.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds 5 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- if and $gpu .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ .Values.gpu.runtimeClassName | quote }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $nodeSelector }}
      tolerations: {{ toJson $tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "canopy.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: canopyd
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --backend={{ .Values.backend }}
            - --passes={{ .Values.passes }}
            - --listen=0.0.0.0:50051
            - --metrics-listen=0.0.0.0:9464
            - --keys=/etc/canopy/keys
            - --callers=/etc/canopy/callers/callers.yaml
            - --tls-cert=/etc/canopy/tls/tls.crt
            - --tls-key=/etc/canopy/tls/tls.key
            - --shutdown-delay={{ .Values.shutdown.delaySeconds }}s
            - --shutdown-timeout={{ .Values.shutdown.timeoutSeconds }}s
            {{- if .Values.secrets.clientCa }}
            - --client-ca=/etc/canopy/client-ca/ca.crt
            {{- end }}
            {{- if .Values.secrets.passphrase }}
            - --passphrase-file=/etc/canopy/passphrase/passphrase
            {{- end }}
            {{- if .Values.tuningConfigMap }}
            - --tuning-profile=/etc/canopy/tuning/tuning.json
            {{- end }}
            {{- if .Values.auditLog }}
            - --audit-log=/dev/stdout
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Kubernetes' gRPC probes cannot do TLS, so these use the metrics port.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- range $name, $_ := $secrets }}
            - {name: {{ $name }}, mountPath: /etc/canopy/{{ $name }}, readOnly: true}
            {{- end }}
            {{- if .Values.tuningConfigMap }}
            - {name: tuning, mountPath: /etc/canopy/tuning, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $sources := $secrets }}
        - name: {{ $name }}
          projected:
            defaultMode: 288  # 0440: the files belong to root and to fsGroup.
            sources:
              {{- range $sources }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- end }}
        {{- with .Values.tuningConfigMap }}
        - name: tuning
          configMap: {name: {{ quote . }}}
        {{- end }}

{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "canopy.metadata" . }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  canopy.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

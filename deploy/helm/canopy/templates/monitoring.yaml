{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "canopy.metadata" . }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "canopy.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "canopy.metadata" . }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $release := printf "job=%q, namespace=%q" (include "canopy.name" .) .Release.Namespace }}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"canopy\"" $release | nindent 2 }}
{{- end }}

{{/* The name of every object, and Prometheus's job label. */}}
{{- define "canopy.name" -}}
{{- ternary .Release.Name (printf "%s-canopy" .Release.Name) (contains "canopy" .Release.Name) -}}
{{- end }}

{{- define "canopy.selector" -}}
app.kubernetes.io/name: canopy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's metadata. It ends in its labels, so that a template can add more. */}}
{{- define "canopy.metadata" -}}
metadata:
  name: {{ include "canopy.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "canopy.selector" . | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

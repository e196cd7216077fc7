{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "canopy.metadata" . }}
spec:
  podSelector:
    matchLabels: {{- include "canopy.selector" . | nindent 6 }}
  # There is no egress rule: a process that holds keys has no reason to connect anywhere.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: grpc}]
      from: {{ toJson .Values.networkPolicy.clients }}
    - ports: [{port: metrics}]
      from: {{ toJson .Values.networkPolicy.monitors }}
{{- end }}

{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "canopy.metadata" . }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "canopy.name" . | quote }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: canopy_engine_load}
        target: {type: AverageValue, averageValue: {{ mul .Values.autoscaling.targetLoadPercent 10 }}m}
  behavior:
    # Clients find a new pod when their connections reach --max-connection-age, 5 minutes. Until
    # then the load stays high, which is no reason to add more.
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 300}
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
{{- end }}

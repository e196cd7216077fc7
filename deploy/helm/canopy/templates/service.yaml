# Headless: its name resolves to every ready pod, so that a client can balance its calls over them.
apiVersion: v1
kind: Service
{{ include "canopy.metadata" . }}
spec:
  clusterIP: None
  selector: {{- include "canopy.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: tls}
    - {name: metrics, port: 9464, targetPort: metrics, appProtocol: http}

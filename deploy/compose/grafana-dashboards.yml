apiVersion: 1
providers:
  - name: Canopy
    type: file
    options: {path: /etc/grafana/dashboards}

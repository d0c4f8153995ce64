apiVersion: 1
providers:
  - {name: gridbench, orgId: 1, folder: gridbench, type: file, options: {path: /etc/grafana/dashboards}}

# Copy to /etc/grafana/provisioning/dashboards/streamwatch.yml.
apiVersion: 1
providers:
  - name: streamwatch
    type: file
    folder: streamwatch
    options:
      path: /usr/share/streamwatch/dashboards

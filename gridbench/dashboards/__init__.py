"""What people watch: Grafana dashboards and the console."""

"""The journal, and what is made from it: InfluxDB points and exports."""

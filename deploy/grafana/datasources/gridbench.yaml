apiVersion: 1
datasources:
  - name: gridbench
    uid: gridbench-influx
    type: influxdb
    access: proxy
    url: http://influxdb:8086
    user: grafana
    jsonData: {dbName: gridbench, httpMode: GET, timeInterval: 100ms}
    secureJsonData: {password: $INFLUX_PASSWORD}

apiVersion: v2
name: streamrcf
description: Anomaly detection for metrics in Kafka
type: application
version: 0.2.0
appVersion: "0.2.0"

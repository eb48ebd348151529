apiVersion: v2
name: streamgauge
description: A reverse proxy that measures LLM streams and the cost of a successful task
type: application
version: 0.1.0
appVersion: "0.1.0"

apiVersion: v2
name: streamgauge
description: A reverse proxy that measures LLM streams and the cost of a successful task
type: application
version: 0.2.0
appVersion: "0.2.0"

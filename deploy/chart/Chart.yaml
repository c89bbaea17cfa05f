apiVersion: v2
name: streamer
description: Audits where pods may run, and reports lost taints, stray pods and DaemonSets that miss nodes.
type: application
version: 0.4.0
appVersion: 0.4.0

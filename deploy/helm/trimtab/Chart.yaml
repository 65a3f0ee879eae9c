apiVersion: v2
name: trimtab
description: Autoscaling decisions for ML inference pipelines
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"

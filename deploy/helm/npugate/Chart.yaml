apiVersion: v2
name: npugate
description: Admission, scheduling and reporting for Ascend NPUs and AMD GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release in which a webhook's matchConditions are stable.
kubeVersion: ">=1.30.0-0"

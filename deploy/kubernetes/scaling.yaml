# Scales by CPU, because decoding and cropping are proportional to the load even with a GPU.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: shapestream
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: shapestream }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 900 # a reconnected stream gets new track ids
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shapestream
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: shapestream }

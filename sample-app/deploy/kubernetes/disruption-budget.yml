apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sample-app
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sample-app
  maxUnavailable: 1

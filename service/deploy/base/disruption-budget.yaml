apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dropneck
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: dropneck}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: dropneck
spec:
  # A surge pod would wait for a spare GPU, which a full cluster never frees.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: dropneck
          resources:
            requests: {memory: 2Gi}
            limits: {memory: 4Gi, nvidia.com/gpu: "1"}

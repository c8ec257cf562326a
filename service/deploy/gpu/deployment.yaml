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
          # Undoes any image that was set in the base, so that this overlay's own setting applies.
          image: dropneck
          # With a CPU image, the pod then fails rather than serve on the CPU beside an idle GPU.
          env:
            - {name: DROPNECK_DEVICE, value: cuda}
          resources:
            requests: {memory: 2Gi}
            limits: {memory: 4Gi, nvidia.com/gpu: "1"}

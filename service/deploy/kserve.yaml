# STORAGE_URI is a folder of model folders. KServe mounts it at /mnt/models, and each model keeps its name.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: dropneck
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10  # without it, the autoscaler of a standard deployment stays at minReplicas
    containers:
      - name: kserve-container
        image: dropneck
        args: [serve, /mnt/models]
        env:
          - {name: STORAGE_URI, value: "pvc://dropneck-models"}
          - {name: PROTOCOL, value: v2}
          - name: DROPNECK_API_KEY
            valueFrom:
              secretKeyRef: {name: dropneck, key: api-key}
        ports:
          - {containerPort: 8000, protocol: TCP}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8000}
        resources:
          requests: {cpu: "1", memory: 512Mi}
          limits: {cpu: "1", memory: 1Gi}
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
    volumes:
      - name: tmp
        emptyDir: {sizeLimit: 64Mi}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: dropneck
spec:
  # The autoscaler owns the number of replicas.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35  # 5 to drain, and up to 25 for what is in flight
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: dropneck}
      containers:
        - name: dropneck
          image: dropneck
          args: [serve, /models]
          env:
            - name: DROPNECK_API_KEY
              valueFrom:
                secretKeyRef: {name: dropneck, key: api-key}
            # Requests still arrive until every node has seen that the pod is leaving.
            - {name: DROPNECK_DRAIN_SECONDS, value: "5"}
          ports:
            - {name: http, containerPort: 8000}
          # One worker uses one core, so scale by replicas.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
          # Nothing listens until the models are loaded.
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: dropneck-models, readOnly: true}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}

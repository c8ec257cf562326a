apiVersion: v1
kind: Service
metadata:
  name: dropneck
spec:
  ports:
    - {name: http, port: 80, targetPort: http}

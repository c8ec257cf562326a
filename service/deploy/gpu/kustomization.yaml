# The base, on the GPU image, with one GPU a pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - {name: dropneck, newName: dropneck-gpu}
patches:
  - path: deployment.yaml

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yml
  - service.yml
  - network-policy.yml
  - autoscaler.yml
  - disruption-budget.yml

configMapGenerator:
  - name: sample-app
    files: [application.yml]

images:
  # Add newName, with the place that you pushed the image to.
  - name: sample-app
    newTag: 0.1.0

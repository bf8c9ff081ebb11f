# Anyone may reach the application; only the namespace "monitoring" may reach the management port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sample-app
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: sample-app
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: http
    - ports:
        - port: management
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring

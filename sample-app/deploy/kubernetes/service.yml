# The management port is left out on purpose.
apiVersion: v1
kind: Service
metadata:
  name: sample-app
spec:
  selector:
    app.kubernetes.io/name: sample-app
  ports:
    - name: http
      port: 80
      targetPort: http

apiVersion: apps/v1
kind: Deployment
metadata:
  name: sample-app
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: sample-app
  strategy:
    # An update needs no spare GPU.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sample-app
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # 5 s of preStop, up to 30 s for requests and up to 10 s for queued GPU work.
      terminationGracePeriodSeconds: 60
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: app
          image: sample-app
          env:
            - name: SPRING_CONFIG_ADDITIONALLOCATION
              value: file:/config/
          ports:
            - name: http
              containerPort: 8080
            - name: management
              containerPort: 8081
          resources:
            requests:
              cpu: "2"
              memory: 10Gi
              nvidia.com/gpu: 1
            limits:
              # Beyond the Java heap's 60%, this covers up to 1 GiB of pinned memory and the driver's own.
              memory: 10Gi
              nvidia.com/gpu: 1
          startupProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          # Fails once a device has failed. The restart comes 30 s or more later, so Prometheus sees the cause.
          livenessProbe:
            httpGet:
              path: /livez
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 4
          lifecycle:
            # Keeps serving until the Service has stopped sending requests here.
            preStop:
              sleep:
                seconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /config
              readOnly: true
            # JCuda and JNA unpack their libraries here, so it must allow execution. Uploads wait here too.
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: sample-app
        - name: tmp
          emptyDir: {}

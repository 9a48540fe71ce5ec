apiVersion: apps/v1
kind: Deployment
metadata:
  name: shapestream
spec:
  strategy:
    # An old pod stops only after its successor is ready, which requires one spare GPU.
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: shapestream }
  template:
    metadata:
      labels: { app: shapestream }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      # A Service's variables, such as SHAPESTREAM_PORT=tcp://..., would be parsed as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: shapestream
          image: shapestream:0.3.0 # replace with your build's name in a registry
          env:
            - name: SHAPESTREAM_TOKEN
              valueFrom:
                secretKeyRef: { name: shapestream, key: token }
            - { name: SHAPESTREAM_DEVICE, value: cuda }
            - { name: SHAPESTREAM_METRICS_PORT, value: "9090" }
            - { name: SHAPESTREAM_JSON_LOGS, value: "1" }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: health, containerPort: 50052 }
            - { name: metrics, containerPort: 9090 }
          resources:
            requests: { cpu: "4", memory: 8Gi, nvidia.com/gpu: 1 }
            # The CPU limit sets the number of workers.
            limits: { cpu: "4", memory: 12Gi, nvidia.com/gpu: 1 }
          startupProbe:
            grpc: { port: 50052 }
            periodSeconds: 5
            failureThreshold: 180 # allows for the first build of the TensorRT engines
          readinessProbe:
            grpc: { port: 50052 }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: { port: 50052 }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] } # until DNS no longer returns this pod
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: engines, mountPath: /cache }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: engines, emptyDir: {} }
        - { name: scratch, emptyDir: {} }

# Headless: the name resolves to every pod, and gRPC clients balance their calls over them.
# A plain Service would balance connections, and so send all of a client's streams to one pod.
apiVersion: v1
kind: Service
metadata:
  name: shapestream
spec:
  clusterIP: None
  selector: { app: shapestream }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c }

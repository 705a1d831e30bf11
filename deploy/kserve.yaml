# KeelRT as a KServe runtime, and a model that uses it. Set `image` and `storageUri`.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: keelrt
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: onnx
      version: "1"
    - name: triton
      version: "2"
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: registry.example.com/keelrt:0.1.0
      args:
        - serve
        - --model-repository=/mnt/models
        - --address=0.0.0.0
        - --http-port=8080
        - --grpc-port=9000
        - --metrics-port=8002
        - --strict-readiness
        # Kubernetes kills a pod 30 s after SIGTERM.
        - --exit-timeout-secs=25
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 5
      # A server at its limit of connections refuses HTTP requests, but must not be killed for that.
      livenessProbe:
        tcpSocket: {port: 8080}
        periodSeconds: 10
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "4", memory: 8Gi}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: resnet50
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4
    model:
      runtime: keelrt
      modelFormat: {name: onnx}
      protocolVersion: v2
      # A model repository: it holds resnet50/1/model.onnx.
      storageUri: s3://example-bucket/models
      resources:
        limits: {nvidia.com/gpu: "1"}

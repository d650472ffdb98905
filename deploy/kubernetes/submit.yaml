# Hands a pipeline to the cluster of cluster.yaml and ends. The run carries on there.
apiVersion: v1
kind: ConfigMap
metadata:
  name: geobatch-pipeline
data:
  pipeline.toml: |
    output = "s3://your-bucket/harmonics.zarr"

    [grid]
    resolution = 0.05

    [features.harmonics]
    encoder = "spherical_harmonics"
    degrees = 10
---
apiVersion: batch/v1
kind: Job
metadata:
  name: geobatch-submit
spec:
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: geobatch-client
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      containers:
        - name: submit
          image: registry.example.com/geobatch:0.1.0
          args: [geobatch, submit, /pipeline/pipeline.toml, --scheduler, "tcp://geobatch-scheduler:8786"]
          envFrom:
            - secretRef: {name: geobatch-storage}
          volumeMounts:
            - {name: pipeline, mountPath: /pipeline}
      volumes:
        - name: pipeline
          configMap: {name: geobatch-pipeline}

# A standing cluster for `dist-pg submit`. Needs KubeRay 1.6 or later, and mlflow.yaml.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: dist-pg
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: {runAsNonRoot: true}
        containers:
          - name: ray-head
            image: dist-pg:cpu
            # Only the head talks to MLflow. dist-pg-mlflow is for an artifact store's credentials.
            env:
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
              - name: MLFLOW_TRACKING_USERNAME
                valueFrom:
                  secretKeyRef: {name: dist-pg-secrets, key: MLFLOW_TRACKING_USERNAME}
              - name: MLFLOW_TRACKING_PASSWORD
                valueFrom:
                  secretKeyRef: {name: dist-pg-secrets, key: MLFLOW_TRACKING_PASSWORD}
            envFrom:
              - secretRef: {name: dist-pg-mlflow, optional: true}
            resources:
              limits: {cpu: "4", memory: 8Gi}
  workerGroupSpecs:
    - groupName: learner
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      labels: {ray.io/market-type: on-demand}
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          containers:
            - name: ray-worker
              image: dist-pg:cuda
              resources:
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
    - groupName: rollout
      replicas: 0
      minReplicas: 0
      maxReplicas: 16
      labels: {ray.io/market-type: spot}
      rayStartParams: {}
      template:
        spec:
          # Add your spot pool's nodeSelector and tolerations here; they differ between clouds.
          securityContext: {runAsNonRoot: true}
          containers:
            - name: ray-worker
              image: dist-pg:cpu
              resources:
                limits: {cpu: "8", memory: 8Gi}

# MLflow on PostgreSQL, reachable only from the Ray pods and through `kubectl port-forward`. First:
#   deploy/secrets.sh && kubectl create secret generic dist-pg-secrets --from-env-file=deploy/.env
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - port: 5000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {app: mlflow}
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/is-ray-node: "yes"}
      ports:
        - port: 5000
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mlflow
spec:
  serviceName: mlflow
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      # Kubernetes would set MLFLOW_PORT=tcp://..., which MLflow reads as its own setting.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: mlflow
          image: dist-pg:cpu
          command:
            - bash
            - /opt/dist_pg/deploy/mlflow.sh
            - postgresql+psycopg2://mlflow@127.0.0.1/mlflow
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --artifacts-destination=artifacts
            - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
          env:
            - name: PGPASSWORD
              valueFrom: &password
                secretKeyRef: {name: dist-pg-secrets, key: POSTGRES_PASSWORD}
            - name: MLFLOW_TRACKING_USERNAME
              valueFrom:
                secretKeyRef: {name: dist-pg-secrets, key: MLFLOW_TRACKING_USERNAME}
            - name: MLFLOW_TRACKING_PASSWORD
              valueFrom:
                secretKeyRef: {name: dist-pg-secrets, key: MLFLOW_TRACKING_PASSWORD}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: dist-pg-secrets, key: MLFLOW_FLASK_SERVER_SECRET_KEY}
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
          volumeMounts:
            - {name: data, subPath: artifacts, mountPath: /home/trainer/artifacts}
        - name: postgres
          image: postgres:15
          args: [-c, listen_addresses=127.0.0.1]
          securityContext: {runAsUser: 999}
          env:
            - {name: POSTGRES_USER, value: mlflow}
            - {name: PGDATA, value: /var/lib/postgresql/data/mlflow}
            - name: POSTGRES_PASSWORD
              valueFrom: *password
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          volumeMounts:
            - {name: data, subPath: database, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}

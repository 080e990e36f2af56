# A Ray head, workers that scale, and MLflow on PostgreSQL. See docs/deployment.md.
#   deploy/secrets.sh
#   docker compose -f deploy/compose.yaml up --build --detach --scale worker=4
name: dist-pg

x-image: &image
  image: dist-pg:${FLAVOR:-cpu}
  pull_policy: never
  init: true
  restart: unless-stopped

x-ray: &ray
  <<: *image
  shm_size: 2gb
  environment: &token
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run deploy/secrets.sh}

x-login: &login
  MLFLOW_TRACKING_USERNAME: ${MLFLOW_TRACKING_USERNAME:?run deploy/secrets.sh}
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?run deploy/secrets.sh}

services:
  head:
    <<: *ray
    # No CPUs for workers: the head runs each job's driver, and its learner if there is no GPU.
    command: >-
      sh -c 'exec ray start --block --head --port=6379 --num-cpus=0
      --node-ip-address=$$(hostname -i) --dashboard-host=0.0.0.0
      --object-store-memory=1000000000 --disable-usage-stats'
    # Only the head talks to MLflow. Jobs inherit these, and the dashboard does not show them.
    environment:
      <<: [*token, *login]
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports:
      - 127.0.0.1:8265:8265
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *ray
    command: >-
      sh -c 'exec ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-2}
      --node-ip-address=$$(hostname -i) --object-store-memory=1000000000'
    depends_on: [head]

  mlflow:
    <<: *image
    # Only here, since services that build one tag would race. The others start after this one.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        FLAVOR: ${FLAVOR:-cpu}
    # Any Host header that is not listed, port included, gets 403.
    command: >-
      bash /opt/dist_pg/deploy/mlflow.sh postgresql+psycopg2://mlflow@postgres/mlflow
      --host=0.0.0.0 --port=5000 --workers=1 --artifacts-destination=artifacts
      --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      <<: *login
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?run deploy/secrets.sh}
      PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/secrets.sh}
    ports:
      - 127.0.0.1:5000:5000
    volumes:
      - artifacts:/home/trainer/artifacts
    healthcheck:
      test: wget --quiet --output-document=/dev/null http://localhost:5000/health
      interval: 5s
      start_period: 120s
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/secrets.sh}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host=127.0.0.1 --username=mlflow
      interval: 5s

volumes:
  artifacts:
  database:

# One image for the head, the workers, the learner and MLflow. From the repository's root:
#   docker build -f deploy/Dockerfile -t dist-pg:cpu .
#   docker build -f deploy/Dockerfile -t dist-pg:cuda --build-arg FLAVOR=cuda .
FROM python:3.11-slim-bookworm

ARG FLAVOR=cpu

# KubeRay's health probes may call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/dist_pg
COPY constraints.txt ./
# torch's default wheel brings the CUDA libraries with it; the host supplies the driver.
RUN case "$FLAVOR" in \
      cpu) pip install --no-cache-dir -c constraints.txt --no-deps torch \
             --index-url https://download.pytorch.org/whl/cpu ;; \
      cuda) pip install --no-cache-dir -c constraints.txt torch ;; \
      *) echo "FLAVOR must be cpu or cuda" >&2; exit 2 ;; \
    esac
COPY LICENSE README.md pyproject.toml ./
COPY dist_pg dist_pg
RUN pip install --no-cache-dir -c constraints.txt '.[data,server]'
COPY deploy/mlflow.sh deploy/

# The empty file keeps a head from asking cloud metadata addresses where it is.
RUN useradd --create-home --uid 1000 trainer \
    && install -d -o trainer /home/trainer/artifacts \
    && echo '{}' > /home/trainer/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/trainer
# GKE mounts the GPU's driver under /usr/local/nvidia, where nothing else would look for it.
ENV HOME=/home/trainer \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
CMD ["dist-pg", "--help"]

#!/usr/bin/env bash
# What the cluster launcher runs on each node: node.sh install | head | worker
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
venv=$HOME/dist_pg_venv

export PATH=$venv/bin:$PATH
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
ulimit -n "$(ulimit -Hn)"

# In the range that firewall.sh closes.
export AUTOSCALER_METRIC_PORT=26000 DASHBOARD_METRIC_PORT=26001
ports=(--node-manager-port=26002 --object-manager-port=26003 --runtime-env-agent-port=26004
  --dashboard-agent-grpc-port=26005 --dashboard-agent-listen-port=26006 --metrics-export-port=26007
  --min-worker-port=26010 --max-worker-port=26999)

start_mlflow() {
  export MLFLOW_TRACKING_URI=http://localhost:5000
  install -d -m 700 ~/mlflow
  bash "$project/deploy/secrets.sh" ~/mlflow/secrets.env
  set -a
  . <(grep ^MLFLOW_ ~/mlflow/secrets.env)
  set +a
  # The lock keeps a second `ray up` from starting a second server.
  setsid --fork flock --nonblock ~/mlflow/lock bash "$project/deploy/mlflow.sh" \
    "sqlite:///$HOME/mlflow/mlflow.db" --host=127.0.0.1 --port=5000 \
    --artifacts-destination="$HOME/mlflow/artifacts" >>~/mlflow/server.log 2>&1 </dev/null
  unset MLFLOW_FLASK_SERVER_SECRET_KEY
}

case ${1:-} in
  install)
    python3 -c 'import ensurepip' 2>/dev/null ||
      { sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv; }
    python3 -m venv "$venv"
    pip install --quiet --constraint "$project/constraints.txt" "${project}[data,server,tune]"
    # The launcher calls `ray` in a login shell of its own.
    line="export PATH=$venv/bin:\$PATH"
    grep -qsxF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
    ;;
  head)
    # MLFLOW_TRACKING_URI and credentials for a server of your own, as NAME=value lines.
    set -a
    [ ! -f ~/dist_pg.env ] || . ~/dist_pg.env
    set +a
    [ -n "${MLFLOW_TRACKING_URI:-}" ] || start_mlflow
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats \
      --ray-client-server-port=26008 "${ports[@]}" \
      --autoscaling-config="$HOME/ray_bootstrap_config.yaml"
    ;;
  worker)
    ray start --address="$RAY_HEAD_IP:6379" "${ports[@]}"
    ;;
  *)
    echo "usage: node.sh install | head | worker" >&2
    exit 2
    ;;
esac

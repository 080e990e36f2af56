#!/usr/bin/env bash
# Writes a deployment's secrets to FILE, by default deploy/.env: secrets.sh [FILE]
# Those that the file has stay. One that is set in the environment is taken, and the rest are drawn.
set -euo pipefail
file=${1:-$(dirname "$0")/.env}
umask 077
touch "$file"

add() {
  grep -q "^$1=" "$file" || echo "$1=${!1:-$2}" >>"$file"
}

add MLFLOW_TRACKING_USERNAME admin
for name in MLFLOW_TRACKING_PASSWORD MLFLOW_FLASK_SERVER_SECRET_KEY POSTGRES_PASSWORD RAY_AUTH_TOKEN; do
  add "$name" "$(python3 -c 'import secrets; print(secrets.token_hex(32))')"
done

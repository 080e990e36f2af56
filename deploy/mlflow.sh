#!/usr/bin/env bash
# MLflow's server, with a login: mlflow.sh DATABASE_URI [OPTION...]
# It reads the variables that secrets.sh writes, and keeps its users in the same database.
set -euo pipefail
database=$1
shift

export MLFLOW_AUTH_ADMIN_USERNAME=${MLFLOW_TRACKING_USERNAME:?}
export MLFLOW_AUTH_ADMIN_PASSWORD=${MLFLOW_TRACKING_PASSWORD:?}
MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
export MLFLOW_AUTH_CONFIG_PATH
# Without the cache, each request would pay for hashing the password.
printf '%s\n' '[mlflow]' 'default_permission = READ' "database_uri = ${database//%/%%}" \
  'auth_cache_ttl_seconds = 60' >"$MLFLOW_AUTH_CONFIG_PATH"
exec mlflow server --app-name=basic-auth --backend-store-uri="$database" "$@"

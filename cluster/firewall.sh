#!/usr/bin/env bash
# Closes Ray's ports to all but these hosts: firewall.sh HOST...
# Ray listens on every interface, and has no setting against that. node.sh fixes the ports.
set -euo pipefail
[ "$(id -u)" = 0 ] || exec sudo bash "$0" "$@"

accepted=
for host in "$@"; do
  addresses=$(getent ahostsv4 "$host" | cut -d' ' -f1 | sort -u | paste -sd,)
  accepted+="ip saddr { $addresses } accept; "
done

# The first line lets the second succeed on a machine that has no such table yet.
nft --file - <<RULES
table inet dist_pg
delete table inet dist_pg
table inet dist_pg {
  chain input {
    type filter hook input priority 0;
    iif lo accept; $accepted
    tcp dport { 6379, 26000-26999 } drop
  }
}
RULES

# Machines of your own, all with the same Python (3.11 or later) and reachable over SSH.
# Ray finds their CPUs and GPUs, and the learner goes to one with a GPU.
cluster_name: dist-pg

provider:
  type: local
  head_ip: HEAD_HOST
  worker_ips: [GPU_HOST, CPU_HOST_1, CPU_HOST_2]
auth:
  ssh_user: YOUR_USER

# Both are the length of worker_ips.
min_workers: 3
max_workers: 3

# Run `ray up` from the repository's root, after `ray get-auth-token --generate`.
file_mounts:
  ~/dist_pg: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git]
rsync_filter: [.gitignore]

# All are spelled out: Ray's defaults install a nightly build and open the dashboard to everyone.
initialization_commands: []
setup_commands: [bash ~/dist_pg/cluster/node.sh install]
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  # It needs sudo and nftables.
  - &firewall bash ~/dist_pg/cluster/firewall.sh HEAD_HOST GPU_HOST CPU_HOST_1 CPU_HOST_2
  # Ray's newer autoscaler would count the head as one of the workers, and leave a host out.
  - RAY_enable_autoscaler_v2=0 bash ~/dist_pg/cluster/node.sh head
worker_start_ray_commands: [ray stop, *firewall, bash ~/dist_pg/cluster/node.sh worker]

# A head, one on-demand GPU learner, and spot CPU nodes that come and go with the workers.
cluster_name: dist-pg
max_workers: 17
idle_timeout_minutes: 5

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: YOUR_PROJECT
  # `ray down` then stops the head, whose disk has the runs, and `ray up` starts it again.
  cache_stopped_nodes: true
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    labels: {ray.io/market-type: on-demand}
    node_config:
      machineType: n2-standard-4
      # The default network opens SSH to every address. docs/deployment.md makes this one.
      networkInterfaces: &network
        - subnetwork: regions/us-central1/subnetworks/dist-pg
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
      disks:
        - boot: true
          autoDelete: false
          type: PERSISTENT
          initializeParams: &ubuntu
            diskSizeGb: 100
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  learner:
    min_workers: 1
    max_workers: 1
    resources: {CPU: 0, GPU: 1}
    labels: {ray.io/market-type: on-demand}
    node_config:
      machineType: g2-standard-4
      networkInterfaces: *network
      scheduling: {onHostMaintenance: TERMINATE}
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
  rollout:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    labels: {ray.io/market-type: spot}
    node_config:
      machineType: n2-highcpu-16
      networkInterfaces: *network
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE}
      disks: [{boot: true, autoDelete: true, type: PERSISTENT, initializeParams: *ubuntu}]

# Run `ray up` from the repository's root, after `ray get-auth-token --generate`.
file_mounts:
  ~/dist_pg: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git]
rsync_filter: [.gitignore]

# All are spelled out: Ray's defaults install a nightly build and open the dashboard to everyone.
initialization_commands: []
setup_commands: [bash ~/dist_pg/cluster/node.sh install]
head_setup_commands: [~/dist_pg_venv/bin/pip install --quiet google-api-python-client]
worker_setup_commands: []
head_start_ray_commands: [ray stop, bash ~/dist_pg/cluster/node.sh head]
worker_start_ray_commands: [ray stop, bash ~/dist_pg/cluster/node.sh worker]

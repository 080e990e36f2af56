# A head, one on-demand GPU learner, and spot CPU nodes that come and go with the workers.
cluster_name: dist-pg
max_workers: 17
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # `ray down` then stops the head, whose disk has the runs, and `ray up` starts it again.
  cache_stopped_nodes: true
auth:
  ssh_user: ubuntu

# The head's default role may not look images up, so give their ids. For your region,
# `aws ssm get-parameter --query Parameter.Value --name NAME` prints them, with these names:
#   /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
#   /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    labels: {ray.io/market-type: on-demand}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &ubuntu UBUNTU_AMI_ID
      # The group that Ray would make opens SSH to every address. docs/deployment.md makes this one.
      SecurityGroupIds: &group [SECURITY_GROUP_ID]
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 100, DeleteOnTermination: false}
  learner:
    min_workers: 1
    max_workers: 1
    resources: {CPU: 0, GPU: 1}
    labels: {ray.io/market-type: on-demand}
    node_config:
      InstanceType: g6.xlarge
      ImageId: GPU_AMI_ID
      SecurityGroupIds: *group
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 100}
  rollout:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    labels: {ray.io/market-type: spot}
    node_config:
      InstanceType: c6i.4xlarge
      ImageId: *ubuntu
      SecurityGroupIds: *group
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# Run `ray up` from the repository's root, after `ray get-auth-token --generate`.
file_mounts:
  ~/dist_pg: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git]
rsync_filter: [.gitignore]

# All are spelled out: Ray's defaults install a nightly build and open the dashboard to everyone.
initialization_commands: []
setup_commands: [bash ~/dist_pg/cluster/node.sh install]
head_setup_commands: [~/dist_pg_venv/bin/pip install --quiet boto3]
worker_setup_commands: []
head_start_ray_commands: [ray stop, bash ~/dist_pg/cluster/node.sh head]
worker_start_ray_commands: [ray stop, bash ~/dist_pg/cluster/node.sh worker]

# For `ray up` on AWS. Set the region, the image, the instance profile and your own address first.
# docs/cluster.md says how to use it, and what has not been run.
cluster_name: rayflow
max_workers: 40
idle_timeout_minutes: 5
auth_mode: token

docker:
  image: rayflow:latest  # infra/Dockerfile, pushed to a registry of yours
  container_name: rayflow
  # What the groups below add up to, so that a job waits for nodes instead of being refused.
  run_options: ["--shm-size=4g", "-e RAYFLOW_MOST_CPUS=640", "-e RAYFLOW_MOST_GPUS=8"]

provider:
  type: aws
  region: eu-west-2
  cache_stopped_nodes: false
  # Nodes reach each other through their group. From outside there is only SSH, from one address;
  # without a rule here, Ray would open SSH to the world.
  security_group:
    GroupName: rayflow
    IpPermissions:
      - {IpProtocol: tcp, FromPort: 22, ToPort: 22, IpRanges: [{CidrIp: 192.0.2.1/32}]}

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # drivers run here, and no actor that does real work
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: rayflow-head}  # may start nodes, and use the bucket
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      IamInstanceProfile: &worker {Name: rayflow-worker}  # may use the bucket
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
  cpu:
    min_workers: 0
    max_workers: 32
    resources: {CPU: 16}
    node_config:
      InstanceType: m6a.4xlarge
      IamInstanceProfile: *worker
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

# Needs KubeRay 1.6 or newer, the image from infra/Dockerfile, and a secret called rayflow-store
# with the AWS_* variables.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rayflow
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}  # drivers run here, and no actor that does real work
    template:
      spec:
        containers:
          - name: head
            image: &image rayflow:latest
            # What the groups below add up to, so that a job waits for pods instead of being refused.
            env: [{name: RAYFLOW_MOST_CPUS, value: "560"}, {name: RAYFLOW_MOST_GPUS, value: "8"}]
            envFrom: &store [{secretRef: {name: rayflow-store}}]
            resources: {requests: {cpu: "2", memory: 12Gi}, limits: {memory: 12Gi}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              envFrom: *store
              resources: {limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}}
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 32
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              envFrom: *store
              resources: {limits: {cpu: "14", memory: 32Gi}}
---
# Only the cluster's own pods, its jobs' submitters and the operator may connect.
# `kubectl port-forward` does not go through this policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rayflow
spec:
  podSelector: {matchLabels: {ray.io/cluster: rayflow}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {ray.io/cluster: rayflow}}}]
    - from:
        - podSelector: {matchExpressions: [{key: batch.kubernetes.io/job-name, operator: Exists}]}
        - namespaceSelector: {}
          podSelector: {matchLabels: {app.kubernetes.io/component: kuberay-operator}}
      ports: [{port: 8265}]

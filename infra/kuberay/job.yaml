# A job on the cluster in cluster.yaml. A rerun finishes what is missing, so retrying is safe.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rayflow-generate
spec:
  clusterSelector: {ray.io/cluster: rayflow}
  entrypoint: rayflow generate s3://rayflow/town/city s3://rayflow/town/panoramas

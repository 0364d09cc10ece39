"""The cluster files, against the schemas that come with Ray and with kubernetes-validate."""

import json
from pathlib import Path

import jsonschema
import kubernetes_validate
import ray
import yaml

ROOT = Path(__file__).parents[1]


def test_the_launcher_file_fits_rays_schema_and_opens_nothing_to_the_world():
    config = yaml.safe_load((ROOT / "ray-cluster.yaml").read_text())
    jsonschema.validate(
        config, json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    )
    assert config["auth_mode"] == "token"
    (rule,) = config["provider"]["security_group"]["IpPermissions"]
    assert rule["ToPort"] == 22 and all(
        entry["CidrIp"].endswith("/32") for entry in rule["IpRanges"]
    )
    assert config["available_node_types"][config["head_node_type"]]["resources"] == {"CPU": 0}


def test_the_kubernetes_pods_and_policy_fit_their_schemas():
    cluster, policy = yaml.safe_load_all((ROOT / "infra/kuberay/cluster.yaml").read_text())
    spec = cluster["spec"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])
    ]
    for resource in (policy, *pods):
        kubernetes_validate.validate(
            resource, kubernetes_validate.utils.latest_version(), strict=True
        )

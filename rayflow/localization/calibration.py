"""What was fitted to real pairs: the likelihood table, and how checks become a confidence."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

FILE = Path(__file__).parents[1] / "weights" / "localization.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Calibration:
    table: np.ndarray
    weights: dict[str, float]  # of each check, in a logistic model
    bias: float

    @classmethod
    def shipped(cls) -> "Calibration":
        saved = json.loads(FILE.read_text())
        return cls(np.array(saved["table"]), saved["weights"], saved["bias"])

    def as_json(self) -> str:
        values = {"weights": self.weights, "bias": self.bias, "table": self.table.round(3).tolist()}
        return json.dumps({"version": FORMAT_VERSION, **values}) + "\n"

    def digest(self) -> str:
        return hashlib.sha256(self.as_json().encode()).hexdigest()

    def confidence(self, checks: dict[str, float]) -> float:
        """The probability that the answer is within 25 m."""
        return float(
            expit(self.bias + sum(weight * checks[name] for name, weight in self.weights.items()))
        )

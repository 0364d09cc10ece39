"""ray job submit --working-dir . -- python jobs/pairs.py jobs/configs/pairs.yaml"""

from rayflow.cli import run_job

if __name__ == "__main__":
    run_job("pairs")

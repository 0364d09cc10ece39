"""ray job submit --working-dir . -- python jobs/localize.py jobs/configs/localize.yaml"""

from rayflow.cli import run_job

if __name__ == "__main__":
    run_job("localize")

"""ray job submit --working-dir . -- python jobs/train.py jobs/configs/train.yaml"""

from rayflow.cli import run_job

if __name__ == "__main__":
    run_job("train")

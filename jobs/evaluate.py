"""ray job submit --working-dir . -- python jobs/evaluate.py jobs/configs/evaluate.yaml"""

from rayflow.cli import run_job

if __name__ == "__main__":
    run_job("evaluate")

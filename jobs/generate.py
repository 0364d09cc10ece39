"""ray job submit --working-dir . -- python jobs/generate.py jobs/configs/generate.yaml"""

from rayflow.cli import run_job

if __name__ == "__main__":
    run_job("generate")

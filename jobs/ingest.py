"""ray job submit --working-dir . -- python jobs/ingest.py jobs/configs/ingest.yaml"""

from rayflow.cli import run_job

if __name__ == "__main__":
    run_job("ingest")

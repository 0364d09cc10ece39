"""Runs a command and prints its peak memory, summed over all its processes."""

import sys
import time
from contextlib import suppress

import psutil


def main(command: list[str]) -> None:
    peak_resident = peak_proportional = 0
    with psutil.Popen(command) as job:
        while job.poll() is None:
            resident = proportional = 0
            for process in [job, *job.children(recursive=True)]:
                with suppress(psutil.Error):
                    usage = process.memory_full_info()
                    resident, proportional = resident + usage.rss, proportional + usage.pss
            peak_resident, peak_proportional = (
                max(peak_resident, resident),
                max(peak_proportional, proportional),
            )
            time.sleep(2)
    print(
        f"Peak: {peak_resident / 1e9:.2f} GB resident, "
        f"{peak_proportional / 1e9:.2f} GB with shared pages counted once"
    )
    sys.exit(job.returncode)


if __name__ == "__main__":
    main(sys.argv[1:])

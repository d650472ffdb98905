"""Run a pipeline on SLURM jobs that dask-jobqueue starts and stops as the work requires.

Start this script as a small job of its own, so that it outlives your login:

    sbatch --time=2-0 --wrap "python deploy/slurm.py PIPELINE --interface ib0 --jobs 20"

It needs `pip install dask-jobqueue cryptography`, and a working folder that all nodes share.
"""

import argparse
import sys

from dask_jobqueue import SLURMCluster

import geobatch as gb

THREADS_PER_PROCESS = 8
SPARE_MINUTES = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pipeline")
    parser.add_argument("-o", "--output", help="default: the pipeline's")
    parser.add_argument("--interface", required=True, help="the network between the nodes")
    parser.add_argument("--jobs", type=int, default=10, help="the most SLURM jobs at a time")
    parser.add_argument("--cores", type=int, default=16, help="for each job")
    parser.add_argument("--memory", default="32GB", help="for each job")
    parser.add_argument("--minutes", type=int, default=240, help="each job's time limit")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--account")
    options = parser.parse_args()
    if options.minutes <= 2 * SPARE_MINUTES:
        parser.error(f"--minutes must be more than {2 * SPARE_MINUTES}")

    job = gb.load_pipeline(options.pipeline)
    with SLURMCluster(
        name="geobatch",
        queue=options.queue,
        account=options.account,
        cores=options.cores,
        processes=max(options.cores // THREADS_PER_PROCESS, 1),
        memory=options.memory,
        walltime=str(options.minutes),
        interface=options.interface,
        # A throwaway certificate, or any user of the nodes could run code as you.
        security=True,
        shared_temp_directory=".",
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        # Workers leave in good order before SLURM ends them, and new jobs replace them.
        worker_extra_args=[
            f"--lifetime={options.minutes - SPARE_MINUTES}m",
            "--lifetime-stagger=2m",
            "--dashboard-address=127.0.0.1:0",
        ],
    ) as cluster:
        cluster.adapt(minimum_jobs=1, maximum_jobs=options.jobs)
        print(job.run(options.output, client=cluster))


if __name__ == "__main__":
    try:
        main()
    except gb.GeobatchError as error:
        sys.exit(f"Error: {error}")

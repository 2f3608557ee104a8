"""Shards as a Slurm job array."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path

from kbench.errors import UserError
from kbench.records.schema import SlurmOptions
from kbench.workflows.shard.process import ShardCommand

_SLURM_PATIENCE_S = 60
_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS", "SBATCH_")


class SlurmShards:
    poll_s = 3.0

    def __init__(self, options: SlurmOptions, jobs: int) -> None:
        self._options, self._jobs = options, jobs
        self._array: str | None = None
        self._logs: list[Path] = []

    def start(self, files: Sequence[Path], command_for: ShardCommand) -> list[str]:
        import submitit

        options, on_gpu = self._options, self._options.gpus != "0"
        # submitit and sbatch give a % in a path a meaning of its own.
        if "%" in str(files[0].absolute()):
            raise UserError(f"--slurm cannot keep its logs under {files[0].parent.absolute()}: the path has a %")
        executor = submitit.SlurmExecutor(files[0].parent / "slurm")
        executor.update_parameters(
            job_name="kbench",
            time=options.minutes,
            partition=options.partition,
            gres=f"gpu:{options.gpus}" if on_gpu else None,
            # Slurm would otherwise confine all of --jobs to one core.
            cpus_per_task=self._jobs if self._jobs > 1 else None,
            array_parallelism=len(files),
            signal_delay_s=10,
            stderr_to_stdout=True,
            # A shard that came back on another GPU would put one case's impls on two.
            additional_parameters={"no-requeue": True},
        )
        commands = [command_for(file, "cuda" if on_gpu else "cpu", 0) for file in files]
        # What describes the job that this may be running in must go. What finds the cluster or the account must stay.
        settings = {name: value for name, value in os.environ.items() if name.startswith(_SLURM_SETTINGS)}
        try:
            with submitit.helpers.clean_env(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                os.environ.update(settings)
                jobs = executor.map_array(subprocess.call, commands)
        except RuntimeError as error:
            said = [line for line in str(error).splitlines() if "error" in line] or [str(error)]
            raise UserError(f"Slurm refused the jobs: {' '.join(said)}") from None
        self._array, self._logs = jobs[0].job_id.partition("_")[0], [job.paths.stdout for job in jobs]
        return [f"Slurm job {job.job_id}" for job in jobs]

    def running(self) -> bool:
        # submitit asks sacct, which fails on a cluster that keeps no accounts.
        try:
            done = _slurm("squeue", "--noheader", "--format=%i", f"--jobs={self._array}")
        except subprocess.TimeoutExpired:
            return True
        # A controller that does not answer has not said that the jobs are over.
        return bool(done.stdout.strip()) if done.returncode == 0 else "Invalid job id" not in done.stderr

    def stop(self) -> None:
        if self._array:
            with contextlib.suppress(subprocess.TimeoutExpired):
                _slurm("scancel", self._array)

    def log(self, index: int) -> Path:
        return self._logs[index]


def require_slurm() -> None:
    if importlib.util.find_spec("submitit") is None:
        raise UserError("--slurm needs submitit, which is kbench's `slurm` extra: pip install submitit")
    for program in ("sbatch", "srun", "squeue", "scancel"):
        if shutil.which(program) is None:
            raise UserError(f"--slurm needs Slurm's {program}, which is not on the PATH")


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SLURM_PATIENCE_S)

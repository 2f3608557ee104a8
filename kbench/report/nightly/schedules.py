"""A nightly run's command as a definition for cron, systemd, GitHub Actions or Slurm."""

import json
import re
import shlex
from dataclasses import dataclass

from kbench.errors import UserError
from kbench.records.schema import SlurmOptions

# The most that Debian's cron takes as a command.
_CRON_CHARACTERS = 998
_BRANCH = "kbench-results"


@dataclass(frozen=True)
class Schedule:
    folder: str
    # From the top of the repository, if it is in one.
    prefix: str
    # It needs nothing from the environment that it is started in.
    command: list[str]
    hour: int
    minute: int


def cron(schedule: Schedule) -> str:
    command = f"cd {shlex.quote(schedule.folder)} && {shlex.join([*schedule.command, '--quiet'])}"
    # cron ends a command at a bare %. A backslash that stands before one is inside quotes, and must not pair with ours.
    command = command.replace("\\%", "\\''%").replace("%", "\\%")
    if len(command) > _CRON_CHARACTERS:
        raise UserError(
            f"the command has {len(command)} characters, more than cron takes. Shorten PATH, or use systemd."
        )
    return (
        "# Add this with `crontab -e`. cron mails what is printed, and a green run prints nothing.\n"
        f"{schedule.minute} {schedule.hour} * * * {command}\n"
    )


def systemd(schedule: Schedule) -> dict[str, str]:
    def word(text: str) -> str:
        text = text.replace("%", "%%").replace("$", "$$")
        return text if re.fullmatch(r"[\w%$/.,:=+-]+", text, re.ASCII) else json.dumps(text, ensure_ascii=False)

    # A space or a backslash at the end of a line would not be read as part of it.
    folder = schedule.folder.replace("%", "%%") + "/" * schedule.folder.endswith((" ", "\\"))
    service = f"""\
# ~/.config/systemd/user/kbench-nightly.service
[Unit]
Description=kbench nightly

[Service]
Type=oneshot
WorkingDirectory={folder}
ExecStart={" ".join(map(word, schedule.command))}
# kbench saves the run and ends its workers itself.
KillMode=mixed
"""
    timer = f"""\
# ~/.config/systemd/user/kbench-nightly.timer
# Start it with: systemctl --user enable --now kbench-nightly.timer && loginctl enable-linger
[Unit]
Description=kbench nightly

[Timer]
OnCalendar=*-*-* {schedule.hour:02}:{schedule.minute:02}:00
Persistent=true

[Install]
WantedBy=timers.target
"""
    return {"service": service, "timer": timer}


def github(schedule: Schedule) -> str:
    def inert(text: str) -> str:
        # GitHub would evaluate this before the shell sees it. It can only stand inside single quotes here.
        return text.replace("${{", "$''{{")

    return f"""\
# .github/workflows/kbench.yml
# For a self-hosted runner on this machine. The runs are kept on the branch {_BRANCH}.
name: kbench nightly
on:
  schedule:
    - cron: "{schedule.minute} {schedule.hour} * * *"  # UTC
  workflow_dispatch:
permissions:
  contents: write
concurrency: kbench-nightly
jobs:
  nightly:
    runs-on: self-hosted
    env:
      GIT_AUTHOR_NAME: kbench
      GIT_AUTHOR_EMAIL: kbench@localhost
      GIT_COMMITTER_NAME: kbench
      GIT_COMMITTER_EMAIL: kbench@localhost
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Fetch the history
        id: history
        run: |
          git worktree prune
          commit=$(git rev-parse --verify --quiet refs/remotes/origin/{_BRANCH} ||
            git commit-tree -m "Start the history" "$(git mktree < /dev/null)")
          git worktree add --detach "$RUNNER_TEMP/results" "$commit"
      - name: Run the suite
        run: |
          cd {inert(shlex.quote(f"./{schedule.prefix}"))}
          # shellcheck disable=SC2016
          {inert(shlex.join(schedule.command))} \\
            --out "$RUNNER_TEMP/results" \\
            --report "$RUNNER_TEMP/kbench/report.html" --junit "$RUNNER_TEMP/kbench/junit.xml"
      - name: Keep the history
        if: always() && steps.history.outcome == 'success'
        run: |
          cd "$RUNNER_TEMP/results"
          git add --all -- ':(glob)*.json'
          git commit --message "Nightly run of $(date -u +%F)"
          git push origin HEAD:refs/heads/{_BRANCH} ||
            {{ git pull --rebase origin {_BRANCH} && git push origin HEAD:refs/heads/{_BRANCH}; }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kbench
          path: |
            ${{{{ runner.temp }}}}/kbench
            ${{{{ runner.temp }}}}/results/logs
"""


def sbatch(schedule: Schedule, job: SlurmOptions) -> str:
    at = f"{schedule.hour:02}:{schedule.minute:02}"
    options = [f"--partition={job.partition}"] * bool(job.partition) + [f"--gres=gpu:{job.gpus}"] * (job.gpus != "0")
    options += ["--job-name=kbench-nightly", f"--time={job.minutes}", "--no-requeue"]
    options += ["--output=kbench-nightly.log", "--open-mode=append"]
    header = "\n".join(f"#SBATCH {option}" for option in options)
    return f"""\
#!/bin/bash
# Start it once with: sbatch --begin={at} FILE. End it with: scancel --name=kbench-nightly
{header}

# The next run is queued first, so that no failure of this one ends the series.
sbatch --begin="$(date --date=tomorrow +%F)T{at}" "$0"
cd {shlex.quote(schedule.folder)} && exec {shlex.join(schedule.command)}
"""

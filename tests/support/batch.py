"""A batch of `gpuherd cluster`, reached through its record folder."""

from herd import until

RECORD = ["--cluster", "jobs.json.run"]


class Batch:
    """One rank without a launcher."""

    def __init__(self, herd):
        self.herd = herd

    def start(self, *jobs, resume=False):
        self.herd.job_file(list(jobs))
        self.rank = self.herd.start("cluster", "jobs.json", *["--resume"] * resume)
        until((self.herd / "jobs.json.run/pulse").exists)

    def run(self, *jobs, code=0):
        return self.herd.jobs("cluster", "--resume", self.herd.job_file(list(jobs)), code=code)

    def call(self, command, *words, **options):
        return self.herd.call(command, *RECORD, *words, **options)

    def jobs(self, command, *words, **options):
        return self.herd.jobs(command, *RECORD, *words, **options)

    def await_states(self, *states):
        until(lambda: [job["state"] for job in self.jobs("status")] == list(states))

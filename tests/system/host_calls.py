"""What the host's strace saw of recount.

Each task has a file of its own. In a shared one, the scheduler decides the order of two tasks'
calls, and which of them are split over two lines.
"""

import re

FILTER = r"SECCOMP_SET_MODE_FILTER, .*\{len="


class HostCalls:
    def __init__(self, prefix, *flags):
        self._prefix = prefix
        self.tracer = ["strace", "-ff", *flags, "-o", prefix]

    def tasks(self):
        """The calls of each process and thread, by its ID."""
        paths = self._prefix.parent.glob(f"{self._prefix.name}.*")
        return {path.suffix[1:]: path.read_text() for path in paths}

    def the_task_that_saw(self, text):
        [calls] = [calls for calls in self.tasks().values() if text in calls]
        return calls

    def check_confinement(self):
        """Each process installs a filter, and from then on neither it nor a thread is refused."""
        tasks = self.tasks()
        assert tasks
        threads = re.findall(r"(?m)^clone3?\(.*CLONE_THREAD.* = (\d+)$", "".join(tasks.values()))
        for task, calls in tasks.items():
            installed = re.search(FILTER + r".* = 0\n", calls)
            assert installed or task in threads, f"process {task} installed no filter"
            confined = calls[installed.end() :] if installed else calls
            assert re.findall(r".* = -1 EPERM", confined) == []

"""Each command that runs a guest confines itself, and then needs nothing that it gave up."""

import os
import re

import pytest

from guestkit.session import free_port
from harness import recount
from host_calls import FILTER, HostCalls
from workshop import ENTRY, Workshop

SCRIPT = "echo classified >/secret; cp /secret /copy; sync; ping -c 1 10.0.2.2"


def run_confined(lab, *arguments):
    calls = HostCalls(lab.new_path("calls"))
    recount(*arguments, under=calls.tracer)
    calls.check_confinement()


@pytest.fixture(scope="module")
def images(module_lab):
    return module_lab.assemble(SCRIPT, root_disk_mib=16, forwards={free_port(): 80})


def test_run(module_lab, images):
    run_confined(module_lab, "run", *images.arguments(), "--snapshot")


def test_record_replay_and_trace(module_lab, images):
    path = module_lab.new_path("guest.rec")
    run_confined(module_lab, "record", *images.arguments(), "-o", path)
    run_confined(module_lab, "replay", path)
    run_confined(module_lab, "trace", path, "--secret", "/secret")


def test_an_image_is_parsed_only_in_the_sandbox(module_lab):
    disk = Workshop(module_lab).with_grub(ENTRY % "")
    calls = HostCalls(module_lab.new_path("calls"))
    machine = ["--disk", disk, "--memory", "32M", "--no-reboot", "--engine", "soft"]
    user = ["--user", "nobody"] if os.getuid() == 0 else []
    recount("run", *machine, *user, under=calls.tracer)
    before, _, _ = calls.the_task_that_saw("menuentry").partition("menuentry")
    assert re.search(FILTER + ".* = 0", before)
    assert re.search(r"capset\(.*effective=0, permitted=0.* = 0", before)
    assert not user or re.search(r"setresuid\(65534, 65534, 65534\) += 0", before)

"""Neither the translator's caches nor the host's CPU may show through to the guest."""

import pytest

# Preemption, signals, both word sizes, floating point, the disk, and cleared accessed bits.
WORKLOAD = """
counter_race
sampled_loop | tail -n 1
process_life
process_life32
head -c 1000000 /dev/urandom | gzip >/noise
echo 1 >/proc/$$/clear_refs
sync
echo 3 >/proc/sys/vm/drop_caches
zcat /noise | sha256sum
"""


@pytest.fixture(scope="module")
def recording(module_lab):
    return module_lab.record(
        WORKLOAD,
        programs=["counter_race", "sampled_loop", "process_life"],
        programs32=["process_life"],
        root_disk_mib=16,
        memory_mib=128,
    )


def check_digests(recording, replay):
    info = recording.info()
    for digest in [info["memory_digest"], *info["disk_digests"]]:
        assert digest in replay.stderr


@pytest.mark.parametrize("flags", ["--code-cache 1M", "--tlb-entries 4", "--block-instructions 1"])
def test_replay_with_starved_caches(recording, flags):
    check_digests(recording, recording.replay(*flags.split()))


def test_replay_on_another_cpu(recording):
    check_digests(recording, recording.replay(under=["qemu-x86_64", "-cpu", "max"], timeout=600))

"""Exports of memory, symbols, disks, files and changes, as other tools and the guest see them."""

import filecmp
import hashlib
import io
import json
import re
import sys
import tarfile
from pathlib import Path

import pytest

from guestkit.tools import run_tool
from harness import BUILD, FAILED, USAGE, jsonl, recount

SCRIPT = r"""
sum() { echo "sum $PWD/$1 $(sha256sum <"$1")"; }
mkdir /disk /memory
mount -t tmpfs none /memory
page_census /memory/.census
for directory in /disk /memory; do
    cd $directory
    head -c 300001 /dev/urandom >brief; sum brief; rm brief
    head -c 5000 /dev/urandom >cut; sum cut; truncate -s 7 cut
    echo old >moved; sum moved; sync; echo 1 >/proc/sys/vm/drop_caches; mv cut moved
    mkdir folder; ln -s ../moved folder/link; ln moved folder/hard; mv folder place
    rmdir place 2>/dev/null || rm place/link
    chmod 4755 moved; chown 5:6 moved; touch -d 2001-01-01 moved
    { echo one; echo two; } >kept
    echo abc >mapped; sync; file_changer; sum mapped
done
echo hostile >"$(printf '/memory/..\\..\n\033[2J\377')"
printf 'second disk' | dd of=/dev/vdb bs=1M seek=3 conv=fsync status=none

mkdir -p /knot/inner; cd /knot/inner
insmod /lib/knot.ko; : >tied; rmmod knot
cd /

mkdir /jail; echo outside >/jail/file
unshare -m sh -c 'mount -t tmpfs none /jail; echo inside >/jail/file; exec sleep 1000' &
echo "jailed $!"
until [ "$(cat /proc/$!/comm)" = sleep ]; do usleep 1000; done
for process in /proc/[0-9]*; do
    read -r pid name _ parent _ <$process/stat && echo "process $pid $parent $name"
done
echo "version $(cat /proc/version)"
read -r newest _ </proc/modules; echo "module $newest"
: >/memory/now
"""

# What the script does in each directory.
CHANGES = """\
created brief
written brief
deleted brief
created cut
written cut
truncated cut to 7 bytes
created moved
written moved
deleted moved replaced
renamed cut moved
created folder
created folder/link link to ../moved
created folder/hard hard link
renamed folder place
deleted place/link
attributes moved mode 4755
attributes moved owner 5, group 6
attributes moved times
created kept
written kept
created mapped
written mapped
STORE mapped
attributes mapped trusted.note set
attributes mapped trusted.note removed
renamed kept moved
renamed moved kept
written moved
"""

# Debian's drgn has no types for the kernel, so it is given addresses and offsets.
DRGN = """
import sys, drgn
image, banner, modules, name_offset = sys.argv[1], *map(int, sys.argv[2:])
program = drgn.Program()
program.set_core_dump(image)
assert program.flags & drgn.ProgramFlags.IS_LINUX_KERNEL
for address in banner, program.read_u64(modules) + name_offset:
    print(program.read(address, 256).partition(b"\\0")[0].decode().strip())
"""

GIB = 1 << 30
PAGE = 4096

# What page_census calls the pages that processes named "public" have to themselves, and the others.
PUBLIC_LABELS = {"own", "protected", "twins", "huge", "split"}
PRIVATE_LABELS = {"private", "inherited", "bequeathed", "shared", "cached", "piped", "lent"}


def printed(recording, word):
    return re.findall(rf"^{word} (.*)", recording.output, re.MULTILINE)


def export(kind, recording, output, *flags):
    assert recount("export", kind, recording, *flags, "-o", output).stderr == ""
    return output


def file_at(recording, path, *flags):
    return recount("export", "file", recording, "--path", path, *flags, "-o", "-").stdout


def position_of(changes, kind, path):
    return next(c["position"] for c in changes if (c["change"], c["path"]) == (kind, path))


def pages_of(image):
    """Those that are not all zeros, by frame."""
    zeros = bytes(PAGE)
    with image.open("rb") as file:
        pages = enumerate(iter(lambda: file.read(PAGE), b""))
        return {frame: page for frame, page in pages if page != zeros}


def marker(label):
    return (label.encode() * PAGE)[:PAGE]


def unseal(image, output, *flags):
    recount("unseal", image, *flags, "-o", output)
    return output


def volatility(image, symbols, plugin):
    program = BUILD / "judges/bin/vol"
    assert program.exists(), "scripts/test installs Volatility"
    flags = ["-q", "--offline", "-r", "jsonl", "-s", symbols.parent, "-f", image]
    return [json.loads(line) for line in run_tool(program, *flags, plugin).splitlines() if line]


@pytest.fixture(scope="module")
def recording(module_lab, kernel):
    return module_lab.record(
        SCRIPT,
        kernel=kernel,
        append="quiet pti=on",
        programs=["file_changer", "page_census"],
        own_modules=["knot"],
        memory_mib=128,
        root_disk_mib=32,
        blank_disks_mib=[64],
    )


@pytest.fixture(scope="module")
def changes(recording):
    return jsonl("export", "changes", recording.path)


@pytest.fixture(scope="module")
def now(changes):
    """The script's last moment."""
    return ["--at", position_of(changes, "created", "/memory/now")]


@pytest.fixture(scope="module")
def symbols(recording, module_lab, now):
    directory = module_lab.new_path("symbols")
    directory.mkdir()
    return export("symbols", recording.path, directory / "kernel.json", *now)


@pytest.fixture(scope="module")
def core(recording, module_lab, now):
    """The other tools must not miss the free pages."""
    path = module_lab.new_path("core")
    recount("export", "memory", recording.path, "--zero-free", *now, "-o", path)
    return path


@pytest.fixture(scope="module")
def census(recording, changes, module_lab):
    """A recording of the moment that page_census describes: in the kernel, and with isolation."""
    position = [c for c in changes if c["path"] == "/memory/.census"][-1]["position"]
    path = module_lab.new_path("census.rec")
    span = ["--from", position, "--until", str(int(position.partition("+")[0]) + 1)]
    recount("cut", recording.path, *span, "-o", path)
    return [path, "--at", position]


@pytest.fixture(scope="module")
def frames(recording):
    return {label: int(frame) for label, frame in map(str.split, printed(recording, "page"))}


@pytest.fixture(scope="module")
def plain(module_lab, census):
    return export("memory", census[0], module_lab.new_path("raw"), "--format", "raw", *census[1:])


@pytest.fixture(scope="module")
def zeroed(module_lab, census):
    """The image, and what the export said."""
    path = module_lab.new_path("zeroed")
    flags = ["--format", "raw", "--zero-free", "-o", path]
    return path, recount("export", "memory", *census, *flags).stderr


@pytest.fixture(scope="module")
def sealed(module_lab, census, key):
    path = module_lab.new_path("sealed")
    flags = ["--format", "raw", "--seal", f"{key}.pub", "--public", "public"]
    recount("export", "memory", *census, *flags, "-o", path)
    return path


@pytest.mark.parametrize(("directory", "store"), [("/disk/", "written"), ("/memory/", "mapped")])
def test_changes_are_those_of_the_script(changes, directory, store):
    lines = [
        " ".join(change[key] for key in ("change", "path", "new_path", "detail") if key in change)
        for change in changes
        if re.match(directory + r"(?!now|\.)", change["path"])
    ]
    assert [line.replace(directory, "") for line in lines] == CHANGES.replace(
        "STORE", store
    ).splitlines()


def test_a_cycle_of_directories_gives_a_warning(recording, changes):
    [created] = [change for change in changes if change["path"].endswith("/tied")]
    flags = ["--from", created["position"], "--at", position_of(changes, "created", "/jail")]
    outcome = recount("export", "changes", recording.path, *flags)
    assert "/knot/inner/tied" in outcome.text
    assert "structures are damaged" in outcome.stderr


def test_changes_between_two_positions(recording, changes, now):
    """The first lies in a process that has a file mapped, and may store to it unseen."""
    start = next(c for c in changes if (c["path"], c["comm"]) == ("/memory/kept", "file_changer"))
    flags = ["--from", start["position"], *now, "--path", "/memory"]
    lines = recount("export", "changes", recording.path, *flags).text.splitlines()
    assert [line.split(maxsplit=3)[3].split() for line in lines[:4]] == [
        ["file_changer", "mapped", "/memory/mapped"],
        ["file_changer", "renamed", "/memory/kept", "->", "/memory/moved"],
        ["file_changer", "renamed", "/memory/moved", "->", "/memory/kept"],
        ["file_changer", "written", "/memory/moved"],
    ]
    assert [line.split()[-1] for line in lines[4:]] == [r"/memory/..\\..\n\x1b[2J\xff"] * 2


def test_lost_content_comes_back(recording, changes):
    sums = dict(line.split()[:2] for line in printed(recording, "sum"))
    for kind, path in [
        ("deleted", "/disk/brief"),
        ("deleted", "/memory/brief"),
        ("truncated", "/disk/cut"),
        ("deleted", "/disk/moved"),
    ]:
        content = file_at(recording.path, path, "--at", position_of(changes, kind, path))
        assert hashlib.sha256(content).hexdigest() == sums[path], path


def test_a_path_is_followed_as_a_process_would(recording, now):
    [pid] = printed(recording, "jailed")
    assert file_at(recording.path, "/jail/file", *now) == b"outside\n"
    assert file_at(recording.path, "/jail/file", *now, "--pid", pid) == b"inside\n"


def test_disks(recording, changes, lab):
    root = export("disk", recording.path, lab.new_path("root"), "--disk", "1")
    run_tool("e2fsck", "-fn", root)
    assert run_tool("debugfs", "-R", "cat /disk/mapped", root) == b"bbc\n"

    written = ["--at", position_of(changes, "written", "/dev/vdb")]
    before = export("disk", recording.path, lab.new_path("before"), "--disk", "2", *written)
    after = export("disk", recording.path, lab.new_path("after"), "--disk", "2")
    assert before.read_bytes() == bytes(64 << 20)
    assert after.read_bytes() == (bytes(3 << 20) + b"second disk").ljust(64 << 20, b"\0")
    assert after.stat().st_blocks * 512 < 1 << 20


def test_volatility_lists_the_processes(recording, kernel, symbols, core, now, lab):
    """Volatility is slow, so the kernels share the formats between them."""
    images = [
        export("memory", recording.path, lab.new_path(name), "--format", name, *now)
        for name in {"6.1": ["lime", "raw"]}.get(kernel, [])
    ]
    # These threads come and go, and a worker's name changes with its work.
    passing = re.compile(r"\((kworker|ext4lazyinit)")
    expected = {line for line in printed(recording, "process") if not passing.search(line)}
    assert len(expected) > 20
    for image in images or [core]:
        rows = volatility(image, symbols, "linux.pslist")
        found = {f"{row['PID']} {row['PPID']} ({row['COMM']})" for row in rows}
        assert {line for line in found if not passing.search(line)} == {
            re.sub(r"\((.{15}).+\)", r"(\1)", line) for line in expected
        }


def test_drgn_and_gdb_open_the_core(recording, symbols, core):
    with core.open("rb") as file:
        slide = int(re.search(rb"KERNELOFFSET=(\w+)", file.read(8192))[1], 16)
    isf = json.loads(symbols.read_text())
    banner, modules, hooked = (
        isf["symbols"][name]["address"] + slide
        for name in ("linux_banner", "modules", "d_instantiate")
    )
    fields = isf["user_types"]["module"]["fields"]
    name_offset = fields["name"]["offset"] - fields["list"]["offset"]
    read = run_tool(sys.executable, "-c", DRGN, core, *map(str, [banner, modules, name_offset]))
    assert read.decode().splitlines() == printed(recording, "(?:version|module)")

    shown = run_tool("gdb", "-nx", "-batch", "-c", core, "-ex", "output/x $pc")
    assert int(shown.split()[-1], 16) - hooked in (0, len(b"\xf3\x0f\x1e\xfa"))


def test_free_pages_are_those_of_the_guest_s_proc(recording, plain, zeroed):
    buddy_count, cached_count, *runs = printed(recording, "census")[0].split()
    kinds = "".join(run[0] * int(run[1:]) for run in runs)
    image, note = zeroed
    assert note == f"recount: {int(buddy_count) + int(cached_count)} free pages become zeros\n"

    before, after = pages_of(plain), pages_of(image)
    assert after.items() <= before.items()
    assert "b" not in {kinds[frame] for frame in after if frame < len(kinds)}
    # A page on a per-CPU list has no flags.
    lost = [kinds[frame] for frame in before.keys() - after.keys()]
    assert set(lost) == {"b", "-"} and lost.count("-") <= int(cached_count)
    assert marker("freed") in before.values() and marker("freed") not in after.values()


def test_only_a_process_s_own_pages_are_public(sealed, plain, frames, key, lab):
    assert filecmp.cmp(unseal(sealed, lab.new_path("raw"), "--key", key), plain, shallow=False)
    everything = pages_of(plain)
    assert frames.keys() == PUBLIC_LABELS | PRIVATE_LABELS
    assert all(everything[frame] == marker(label) for label, frame in frames.items())
    public = pages_of(unseal(sealed, lab.new_path("public"), "--public-only"))
    assert public.items() <= everything.items()
    assert {label for label in frames if marker(label) in public.values()} == PUBLIC_LABELS


def test_push_sends_the_same_selection(census, zeroed, key, lab):
    flags = ["--memory", "--image-format", "raw", "--zero-free", "--public", "public"]
    url = lab.new_path("store").as_uri()
    recount("push", *census, url, *flags, "--seal", f"{key}.pub")
    assert filecmp.cmp(unseal(url, lab.new_path("raw"), "--key", key), zeroed[0], shallow=False)
    shown = pages_of(unseal(url, lab.new_path("public"), "--public-only")).values()
    labels = PUBLIC_LABELS | PRIVATE_LABELS
    assert {label for label in labels if marker(label) in shown} == PUBLIC_LABELS


def test_damage_never_frees_or_exposes_a_page(census, frames):
    chosen = [str(frames[label]) for label in ("private", "inherited", "piped")]
    lines = run_tool(BUILD / "tests/damage_pages", census[0], census[2], *chosen)
    cases = re.findall(r"(.*): (\d+) (\d+) (\d)", lines.decode())
    assert len(cases) == 16
    # These leave every structure well-formed.
    silent = ("an entry for", "counts that", "a hidden user")
    for name, gained, lost, is_reported in cases:
        assert gained == "0", name
        assert name.startswith(silent) or (lost != "0" and is_reported == "1"), name
        assert name != "a hidden user" or lost != "0"


def test_each_public_name_must_match(census, key, tmp_path):
    flags = ["--seal", f"{key}.pub", "--public", "public", "--public", "publi"]
    outcome = recount("export", "memory", *census, *flags, "-o", tmp_path / "x", status=FAILED)
    assert "no process is named 'publi'" in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_memory_above_the_hole(lab):
    script = "sed -n 's/ : System RAM//p' /proc/iomem"
    recording = lab.record(script, memory_mib=3 * 1024 + 64)
    first, last = (int(n, 16) for n in recording.output.split()[-1].split("-"))
    assert first == 4 * GIB
    image = export("memory", recording.path, lab.new_path("core"))
    *_, segment = re.findall(r"LOAD +(.*) RWE", run_tool("readelf", "-lW", image).decode())
    offset, _, address, size, _ = (int(word, 16) for word in segment.split())
    assert address + size == last + 1
    with image.open("rb") as file:
        file.seek(offset)
        content = file.read()
    assert len(content) == size and content != bytes(size)


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["disk"], USAGE, "has 2 disks"),
        (["disk", "--disk", "3"], USAGE, "has 2 disks"),
        (["file"], USAGE, "--path"),
        (["file", "--path", "/disk"], FAILED, "it is a directory"),
        (["file", "--path", "/init", "--at", "0"], FAILED, "Linux has not started"),
    ],
)
def test_a_refusal_leaves_no_file(recording, tmp_path, arguments, status, complaint):
    kind, *flags = arguments
    outcome = recount("export", kind, recording.path, *flags, "-o", tmp_path / "x", status=status)
    assert complaint in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_the_demo_s_evidence_is_recovered(incident):
    path = incident.recording
    missing = recount("export", "file", path, "--path", "/tmp/.cache.tgz", "-o", "-", status=FAILED)
    advice = re.search(r"it was deleted earlier, so try (--at \S+)", missing.stderr)[1]
    assert file_at(path, "/tmp/.cache.tgz", *advice.split()) == incident.archive

    changes = jsonl("export", "changes", path)
    with tarfile.open(fileobj=io.BytesIO(incident.archive)) as archive:
        stolen = archive.extractfile(".cache").read()
    at = position_of(changes, "deleted", "/tmp/.cache")
    assert file_at(path, "/tmp/.cache", "--at", at) == stolen
    at = position_of(changes, "truncated", "/bin/ls")
    assert file_at(path, "/bin/ls", "--at", at) == Path("/bin/ls").read_bytes()

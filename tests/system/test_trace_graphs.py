"""The graph formats of trace, judged by Graphviz, an XML parser, a PROV reader and Chromium."""

import json
import os
import re
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from prov.model import ProvActivity, ProvDocument, ProvEntity, ProvRelation
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

from browser import chromium, opened
from gdb_driver import position_in
from harness import FAILED, RECOUNT, TIMEOUT, TRUNCATED, jsonl, recount

# What each name is in the guest, and how a graph shows it.
NAMES = {
    b"a\"b'c": "a\"b'c",
    b"<b>&amp;&#65;&x": "<b>&amp;&#65;&x",
    b"</script><img src=x>": "</script><img src=x>",
    b"<!--<script>]]>": "<!--<script>]]>",
    b"two\nlines\x1b[2J": r"two\nlines\x1b[2J",
    b"\\N\\G\\l{a|b}\\": r"\\N\\G\\l{a|b}\\",
    b'"];x->y[label="': '"];x->y[label="',
    b"\xff\xc3(\xef\xbf\xbf\xe2\x80\xae": r"\xff\xc3(\xef\xbf\xbf\xe2\x80\xae",
    "é名@SCRIPT@%s".encode(): "é名@SCRIPT@%s",
}
COMMAND, SHOWN_COMMAND = b'<i>"\\N\n\xff&lt;', r'<i>"\\N\n\xff&lt;'
MANY = 1500
DIRECTORIES = 70
DEPTH = 40


def printf(name):
    return "\"$(printf '" + "".join(f"\\{byte:03o}" for byte in name) + "')\""


SCRIPT = f"""
mkdir -p '/tmp/<' /tmp/many
(
    printf %s {printf(COMMAND)} >/proc/self/comm
    set -- {" ".join(map(printf, NAMES))}
    read -r line </names.txt
    for name; do echo "$line" >"/tmp/$name"; done
)

cp /secret.txt /tmp/first
mv /tmp/first /tmp/second
cat /tmp/second /other.txt >/tmp/both
rm /tmp/second
cat /tmp/both
(read -r line </other.txt; echo 0 >/proc/self/oom_score_adj)

for i in $(seq {DIRECTORIES}); do echo /tmp/d$i; done | xargs mkdir
(
    read -r line </bulk.txt
    for i in $(seq {MANY}); do
        echo "$line" >/tmp/many/$i
        echo "$line" >/tmp/d$((i % {DIRECTORIES} + 1))/$i
    done
)
cp /tmp/many/7 /tmp/link0
for i in $(seq {DEPTH}); do cp /tmp/link$((i - 1)) /tmp/link$i; done
cat /tmp/link{DEPTH}
rm /tmp/many/1??
"""
FILES = {f"/{name}.txt": f"{name}\n" for name in ("names", "secret", "other", "bulk")}
HOSTILE = ("--secret", "/names.txt")
SECRET = ("--secret", "/secret.txt")
TWO_SECRETS = (*SECRET, "--secret", "/other.txt")
BULK = ("--secret", "/bulk.txt")
ORIGIN = ("--origin", "/tmp/both")
SHOWN_NAMES = {"/names.txt", SHOWN_COMMAND, *(f"/tmp/{name}" for name in NAMES.values())}
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def recording(module_lab):
    """Its own name needs quoting in both shells of a gdb command."""
    made = module_lab.record(SCRIPT, files=FILES).path
    return made.rename(made.with_name('it\'s a $HOME "b" \\ ;`c`.rec'))


@pytest.fixture(scope="module")
def report(module_lab, recording):
    with chromium(module_lab.new_path("profile")) as driver:

        def open_report(*question, source=recording, **options):
            path = module_lab.new_path("report.html")
            path.write_bytes(trace(source, "html", *question, **options))
            return opened(driver, path)

        yield open_report


def trace(recording, form, *question, **options):
    return recount("trace", recording, *question, "--format", form, **options).stdout


def title(line):
    return line["comm"] if line["kind"] == "process" else line.get("path", line["kind"])


def read_dot(source):
    """Returns the lines that Graphviz draws in each node, and the edges between first lines."""
    drawn = subprocess.run(["dot", "-Tjson"], input=source, capture_output=True, check=True)
    assert drawn.stderr == b""
    graph = json.loads(drawn.stdout)
    nodes = [[op["text"] for op in n["_ldraw_"] if op["op"] == "T"] for n in graph["objects"]]
    return nodes, {(nodes[edge["tail"]][0], nodes[edge["head"]][0]) for edge in graph["edges"]}


def read_prov(recording, *question):
    return ProvDocument.deserialize(content=trace(recording, "prov", *question).decode("ascii"))


def attribute(record, name):
    return next(iter(record.get_attribute(f"recount:{name}")), None)


def test_names_stay_text_in_dot(recording):
    nodes, edges = read_dot(trace(recording, "dot", *HOSTILE))
    assert {lines[0] for lines in nodes if lines[0] != "gap"} == SHOWN_NAMES
    assert edges >= {(SHOWN_COMMAND, f"/tmp/{name}") for name in NAMES.values()}


def test_names_stay_text_in_svg(recording):
    picture = ElementTree.fromstring(trace(recording, "svg", *HOSTILE))
    tags = {element.tag.removeprefix(SVG) for element in picture.iter()}
    assert tags <= {"svg", "g", "title", "text", "polygon", "polyline", "path"}
    boxes = picture.iterfind(f".//{SVG}g[@class='node']")
    assert {box.find(f"{SVG}text").text for box in boxes} - {"gap"} == SHOWN_NAMES


def test_names_stay_text_in_prov(recording):
    document = read_prov(recording, *HOSTILE)
    paths = {attribute(entity, "path") for entity in document.get_records(ProvEntity)}
    assert paths >= {"/tmp/" + name.decode(errors="backslashreplace") for name in NAMES}
    [process] = document.get_records(ProvActivity)
    assert attribute(process, "comm") == COMMAND.decode(errors="backslashreplace")
    assert str(process.label) == SHOWN_COMMAND


def test_names_stay_text_in_html(report):
    with report(*HOSTILE) as page:
        assert set(page.listed("history")) == SHOWN_NAMES
        page.search("<img")
        page.click("#list .row")
        names = [name for name, _ in page.chain()]
        assert names == ["/names.txt", SHOWN_COMMAND, "/tmp/</script><img src=x>"]
        assert not page.texts("img, i")
        assert len(page.texts("script")) == 2


def test_dot_has_flows_labels_and_gaps(recording):
    nodes, edges = read_dot(trace(recording, "dot", *TWO_SECRETS))
    assert edges >= {("/secret.txt", "cp"), ("cp", "/tmp/second"), ("/other.txt", "cat")}
    [both] = [lines for lines in nodes if lines[0] == "/tmp/both"]
    assert "labels: /secret.txt, /other.txt" in both
    assert [head for _, head in edges].count("gap") == 1


def test_arrows_follow_the_data_in_a_backward_question(recording):
    _, edges = read_dot(trace(recording, "dot", *ORIGIN))
    assert edges >= {("/secret.txt", "cp"), ("/other.txt", "cat"), ("cat", "/tmp/both")}


@pytest.mark.parametrize("question", [TWO_SECRETS, ORIGIN], ids=["forwards", "backwards"])
def test_prov_relates_what_the_guest_did(recording, question):
    document = read_prov(recording, *question)
    elements = document.get_records((ProvEntity, ProvActivity))
    names = {element.identifier: str(element.label) for element in elements}
    relations = {
        (relation.get_type().localpart, *(names.get(end) for end in relation.args[:2]))
        for relation in document.get_records(ProvRelation)
    }
    assert relations >= {
        ("Usage", "cp", "/secret.txt"),
        ("Generation", "/tmp/second", "cp"),
        ("Usage", "cat", "/tmp/second"),
        ("Usage", "cat", "/other.txt"),
        ("Generation", "/tmp/both", "cat"),
    }
    if question == TWO_SECRETS:
        assert ("Invalidation", "/tmp/second", None) in relations
        events = Counter(attribute(entity, "event") for entity in document.get_records(ProvEntity))
        assert (events["gap"], events["rename"]) == (1, 1)


def test_folds_account_for_every_object(recording):
    nodes, _ = read_dot(trace(recording, "dot", *BULK))
    assert len(nodes) <= 60
    sizes = [re.fullmatch(r"(\d+) (?:files|processes)", lines[1]) for lines in nodes]
    everything = jsonl("trace", recording, *BULK, "--list", "history")
    assert sum(int(size[1]) if size else 1 for size in sizes) == len(everything) > 2 * MANY


def test_declassified_flows_are_marked(recording, report):
    question = (*SECRET, "--declassify", "cat")
    assert ("cat", "declassified") in read_dot(trace(recording, "dot", *question))[1]
    entities = read_prov(recording, *question).get_records(ProvEntity)
    assert "declassify" in {attribute(entity, "event") for entity in entities}
    with report(*question) as page:
        assert "None of the data" in page.text("#verdict")
        assert any(text.startswith("declass") for text in page.texts(".node .detail"))


def test_svg_without_a_working_graphviz(recording, lab):
    options = {"status": FAILED, "env": os.environ | {"PATH": str(lab.directory)}}
    question = ("trace", recording, *SECRET, "--format", "svg")
    assert "install graphviz" in recount(*question, **options).stderr
    (lab.directory / "dot").write_text("#!/bin/sh\necho '<svg>'\n")
    (lab.directory / "dot").chmod(0o755)
    outcome = recount(*question, **options)
    assert ("no complete picture" in outcome.stderr, outcome.stdout) == (True, b"")


@pytest.mark.parametrize(
    ("which", "boxes"), [("history", ":not(.future)"), ("current", ":not(.future, .gone)")]
)
def test_list_at_each_stop_of_the_slider_is_that_of_the_command(recording, report, which, boxes):
    seen = set()
    with report(*SECRET) as page:
        page.click(f"#tab-{which}")
        slider = page.find("#slider")
        slider.send_keys(Keys.HOME)
        while found := re.match(r"position (\S+)", page.text("#moment span")):
            lines = jsonl("trace", recording, *SECRET, "--list", which, "--at", found[1])
            names = [title(line) for line in lines]
            assert page.texts("#list .name") == page.texts(f".node{boxes} .title") == names
            seen.update(names)
            slider.send_keys(Keys.ARROW_RIGHT)
    assert seen >= {"/tmp/first", "/tmp/second", "cp", "cat"}


def test_search_filters_labels_and_gaps(report):
    with report(*TWO_SECRETS) as page:
        assert "left the machine for /dev/" in page.text("#verdict")
        page.search("FIRST")
        assert page.listed("history") == page.texts(".node:not(.muted, .gap) .title")
        assert page.listed("history") == ["/tmp/second"]
        page.search("")
        page.click("#filters .chip", "file")
        page.click("#filters .chip", "/other.txt")
        assert page.listed("history") == ["/other.txt", "/tmp/both"]

        page.click(".node", "/tmp/both")
        for label in ("/other.txt", "/secret.txt"):
            page.click("#details .chip", label)
            assert page.chain()[0][0] == label
        page.click(".node.gap")
        assert page.chain()[0][0] == "/other.txt"
        assert "is not followed" in page.text(".warning")
        assert page.count("gaps") == 1


def test_backward_page(report):
    with report(*ORIGIN) as page:
        assert page.text("h1") == "Where did /tmp/both come from?"
        page.click("#details .row", "/secret.txt")
        names = [name for name, _ in page.chain()]
        assert (names[:2], names[-2:]) == (["/secret.txt", "cp"], ["cat", "/tmp/both"])


@pytest.mark.parametrize("link", [None, b"new\nline \xff%s'.rec"], ids=["quotes", "unprintable"])
def test_gdb_command_lands_at_its_position(recording, report, link):
    source = recording
    if link:
        source = recording.with_name(os.fsdecode(link))
        source.symlink_to(recording)
    [_, read, *_] = jsonl("trace", recording, *SECRET)
    with report(*SECRET, source=source) as page:
        page.click(".node", "/tmp/both")
        page.click("#chain .step", "cp")
        command = page.text("#command")
    assert str(RECOUNT) in command
    # Fetching the kernel's symbols would take most of the time.
    asking = " -batch -nx -iex 'set remote pid-to-exec-file-packet off'"
    asking += " -ex 'monitor position' -ex 'monitor processes' 2>&1"
    output = subprocess.check_output(command + asking, shell=True, text=True, timeout=TIMEOUT)
    branches, _, steps = read["position"].partition("+")
    assert position_in(output) == (int(branches), int(steps or 0))
    assert re.search(rf"^\* +{read['pid']} ", output, re.M)


def test_thousands_of_objects(recording, report):
    history = jsonl("trace", recording, *BULK, "--list", "history")
    with report(*BULK) as page:
        assert page.count("history") == len(history)
        assert page.count("current") == len([o for o in history if not o.get("removed")])
        boxes = len(page.texts(".node"))
        assert boxes <= 60
        shown = len(page.listed("history"))
        page.click("#list .more")
        assert len(page.listed("history")) == 2 * shown < MANY

        page.click(".node.fold", "/tmp/*")
        page.click("#unfold")
        assert len(page.texts(".node")) == boxes + 12
        page.click("#refold")
        assert len(page.texts(".node")) == boxes

        page.search("many/1499" + Keys.ENTER)
        assert page.text(".node.selected .title") == "/tmp/many/1499"
        page.search("")
        page.click("#filters .chip", "on a way out")
        way_out = page.listed("history")
        assert [name for name in way_out if "many" in name] == ["/tmp/many/7"]
        page.click("#list .row", "/dev/")
        links = [name for name, _ in page.chain() if "link" in name]
        assert links == [f"/tmp/link{i}" for i in range(DEPTH + 1)]


def test_pan_zoom_and_keyboard(report):
    with report(*SECRET) as page:
        box = page.find(".node.root")
        start = box.rect
        ActionChains(page.driver).drag_and_drop_by_offset(box, 40, 30).perform()
        assert (box.rect["x"], box.rect["y"]) == pytest.approx((start["x"] + 40, start["y"] + 30))
        assert not page.texts(".node.selected")
        box.send_keys("+", Keys.TAB, Keys.ENTER)
        assert box.rect["width"] > start["width"]
        assert page.text(".node.selected .title") == "cp"
        page.click("#fit")
        assert box.rect == pytest.approx(start)
        ActionChains(page.driver).send_keys(Keys.ESCAPE, "/both").perform()
        assert page.text("#details h2") == "Summary"
        assert page.listed("history") == ["/tmp/both"]


def test_a_report_says_that_its_recording_is_cut_short(recording, report, lab):
    cut = lab.new_path("cut.rec")
    cut.write_bytes(recording.read_bytes()[:-1])
    for form in ("dot", "prov"):
        assert b"truncated" in trace(cut, form, *SECRET, status=TRUNCATED)
    with report(*SECRET, source=cut, status=TRUNCATED) as page:
        assert "truncated" in page.text("#verdict")

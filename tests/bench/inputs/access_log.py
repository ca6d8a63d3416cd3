"""Writes, parses and summarizes a web server's log: text, objects, dictionaries, floats, JSON."""

import heapq
import json
import math
import random
import re
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

LINES_A_BATCH = 2000
LINE = re.compile(r'(\S+) \[(\d+)\] "(\w+) (\S+)" (\d+) ([\d.]+)')


class Request:
    def __init__(self, line: str) -> None:
        found = LINE.match(line)
        assert found
        self.client, time, self.method, self.path, status, latency = found.groups()
        self.time = int(time)
        self.status = int(status)
        self.latency = float(latency)


def log_lines(chance: random.Random) -> Iterator[str]:
    for time in range(LINES_A_BATCH):
        client = f"10.0.{chance.randrange(4)}.{chance.randrange(50)}"
        path = f"/{chance.choice(['shop', 'blog', 'help'])}/{chance.randrange(60)}"
        status = chance.choice([200, 200, 200, 304, 404])
        yield f'{client} [{time}] "GET {path}" {status} {chance.random() * 90:.3f}'


def deviation(values: list[float]) -> float:
    mean = sum(values) / len(values)
    return math.sqrt(sum((value - mean) * (value - mean) for value in values) / len(values))


def quickest_routes(links: dict[str, list[tuple[str, float]]], start: str) -> dict[str, float]:
    costs = {}
    frontier = [(0.0, start)]
    while frontier:
        cost, page = heapq.heappop(frontier)
        if page not in costs:
            costs[page] = cost
            for target, latency in links[page]:
                heapq.heappush(frontier, (cost + latency, target))
    return costs


def summarize(requests: list[Request]) -> dict[str, object]:
    visits = defaultdict(list)
    for request in sorted(requests, key=lambda request: (request.client, request.time)):
        visits[request.client].append(request)
    links = defaultdict(list)
    for visit in visits.values():
        for first, second in pairwise(visit):
            links[first.path].append((second.path, second.latency))
    return {
        "errors": Counter(each.path for each in requests if each.status >= 400).most_common(10),
        "jitter": {
            client: round(deviation([each.latency for each in visit]), 3)
            for client, visit in visits.items()
        },
        "routes": quickest_routes(links, requests[0].path),
    }


def main() -> None:
    chance = random.Random(1)
    checksum = 0
    for _ in range(int(sys.argv[1])):
        summary = summarize([Request(line) for line in log_lines(chance)])
        text = json.dumps(summary, indent=1, sort_keys=True)
        checksum = zlib.crc32(repr(json.loads(text)).encode(), checksum)
    print(checksum)


main()

/*
 * Finds which message that one machine sent is which that another received. Two are paired only
 * if each is the other's sole candidate on the strongest evidence that either has.
 */
#pragma once

#include "analyzers/network/message.h"

/* Strongest first. Each includes that the payloads have the same length and digest. */
enum evidence {
    EVIDENCE_NONE,
    EVIDENCE_SEQUENCE,  /* the same initial TCP sequence number, at any time */
    EVIDENCE_ADDRESSES, /* the same addresses and ports, at about the same time */
    EVIDENCE_EXCHANGE,  /* the same reply too, at about the same time */
    EVIDENCE_PAYLOAD,   /* about the same time, and the sender got no reply */
};

/* Why a message was not joined to one with the same payload. */
enum doubt {
    DOUBT_NONE,
    DOUBT_CLOCKS,
    DOUBT_SHORT,
    DOUBT_REPLY,
    DOUBT_SOCKET,
    DOUBT_ORDER,
    DOUBT_AMBIGUOUS,
};

struct sighting {
    struct message message;
    size_t machine;

    /* The results. `peer` is the other of the pair, or with a doubt one of the candidates. */
    struct sighting *peer;
    enum evidence evidence;
    enum doubt doubt;
};

/* `max_skew` is how far apart, in nanoseconds, two times may be and count as about the same. */
void matching_run(struct sighting *sightings, size_t count, uint64_t max_skew);

/* One word each. */
const char *evidence_name(enum evidence evidence);
const char *doubt_name(enum doubt doubt);

/* What each system call can do with data. A call that is not listed is taken to move it. */
#pragma once

#include "analyzers/linux/activity/transfers.h"

enum call_effect {
    /* May carry the caller's data somewhere that is not followed. */
    EFFECT_UNKNOWN,
    /* Carries no data, or hooks on kernel functions see where it goes. */
    EFFECT_NONE,
    /* Moves data through the caller: between descriptors, or between what hooks then find. */
    EFFECT_TRANSFER,
    /* A transfer whose direction is that of the descriptor. */
    EFFECT_VMSPLICE,
    /* The 32-bit calls that stand for all those on sockets, and on System V objects. */
    EFFECT_SOCKETCALL,
    EFFECT_IPC,
    EFFECT_IOCTL,
    EFFECT_EXEC,
    EFFECT_REFLINK,
    /* Changes what is mapped or mounted, or what a process is called. */
    EFFECT_BOOKKEEPING,
};

/* How a transfer that succeeds shows what it has moved. */
enum call_count {
    COUNT_RESULT,
    COUNT_MESSAGES, /* the result counts the messages of a struct mmsghdr array */
    COUNT_ARGUMENT, /* it has moved all that `size_argument` says */
    COUNT_UNKNOWN,
};

#define NO_DESCRIPTOR (-1)

struct call_rule {
    const char *name;
    enum call_effect effect;
    /* For a transfer: the arguments that hold the descriptors, by enum transfer_side. */
    int descriptors[2];
    enum subject subject;
    bool writes; /* for hooks that cannot tell the direction */
    enum call_count count;
    int size_argument; /* if not 0: a call whose size is 0 moves nothing */
    /* For bookkeeping: called if the call succeeds, or can fail with a part of its work done. */
    void (*after)(struct thread *thread, uint64_t result);
    bool fails_halfway;
};

const struct call_rule *rule_find(const char *name);

/* The rule for what socketcall does when its first argument is `number`. */
const struct call_rule *rule_for_socketcall(uint64_t number);

/* Likewise for ipc. */
const struct call_rule *rule_for_ipc(uint64_t number);

/* NULL if the ioctl takes none of the caller's data, or only as settings. */
const struct call_rule *rule_for_ioctl(uint32_t request);

/* What each system call can do with data. A call that is not listed is taken to move it. */
#pragma once

#include "analyzers/linux/activity/internal.h"

enum call_effect {
    /* May carry the caller's data somewhere that is not followed. */
    EFFECT_UNKNOWN,
    /* Carries no data, or hooks on kernel functions see where it goes. */
    EFFECT_NONE,
    /* Moves data from one descriptor, through the caller, to another. Either may be missing. */
    EFFECT_TRANSFER,
    /* A transfer whose direction is that of the descriptor. */
    EFFECT_VMSPLICE,
    /* The 32-bit calls that stand for all those on sockets, and on System V objects. */
    EFFECT_SOCKETCALL,
    EFFECT_IPC,
    EFFECT_IOCTL,
    EFFECT_EXEC,
    /* Reaches into another process. */
    EFFECT_REMOTE_MEMORY,
    /* Changes what is mapped or mounted, or what a process is called. */
    EFFECT_BOOKKEEPING,
};

#define NO_DESCRIPTOR (-1)

struct call_rule {
    const char *name;
    enum call_effect effect;
    /* For a transfer: the arguments that hold the descriptors, by enum transfer_side. */
    int descriptors[2];
    /* The result counts the messages of a struct mmsghdr array, and not bytes. */
    bool counts_messages;
    /* For bookkeeping: called if the call succeeds. */
    void (*after)(struct thread *thread, uint64_t result);
};

const struct call_rule *rule_find(const char *name);

/* The rule for what socketcall does when its first argument is `number`. */
const struct call_rule *rule_for_socketcall(uint64_t number);

/* Whether an ioctl takes none of the caller's data, or only as settings. */
bool rule_ioctl_is_harmless(uint32_t request);

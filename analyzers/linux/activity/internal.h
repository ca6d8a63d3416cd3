/* What the parts of the activity module share. Each part owns one kind of object. */
#pragma once

#include "analyzers/linux/activity/activity.h"
#include "analyzers/linux/syscalls.h"
#include "analyzers/map.h"

struct call_rule;
struct directory_move;
struct hook_binding;
struct memory;
struct monitor;

struct activity {
    struct replay *replay;
    struct event_sink sink;
    struct monitor *monitor;
    object_id last_object;
    flow_id last_flow;

    /* The running kernel. */
    struct kernel *kernel;
    struct probes *probes;
    struct syscall_probe syscall_probe;
    struct hook_binding *bindings;
    const struct call_rule *rules[SYSCALL_INDEX_COUNT];

    /* Who is acting (0 for nobody) and how. Events are stamped with these. */
    gva_t task;
    const char *via;

    struct map threads;      /* by task_struct */
    struct map files;        /* by struct vfs_identity */
    struct map cached_files; /* the same files, by inode, while they have one */
    struct map pipes;        /* by pipe_inode_info */
    struct map terminals;    /* by tty_struct; the slave's, for a pseudoterminal */
    struct map sockets;      /* by struct sock */
    struct map connecting;   /* TCP sockets that have no peer in the guest, by struct net_route */
    struct map datagrams;    /* the objects that UDP datagrams were sent as, by struct net_route */

    struct map inventories; /* the file systems that have been listed, by identity and path */
    struct directory_move *directory_moves; /* the latest first */
};

/* A thread group. */
struct process {
    object_id object;
    size_t thread_count;
    struct memory *memory;
    flow_id memory_links[2]; /* to and from the memory's owner, if that is another process */
    char command[COMMAND_SIZE];
};

/* One end of a transfer: what a read takes data from, or what a write puts it in. */
struct passage {
    object_id object; /* none for /dev/null and the like */
    /* Set where the data cannot be followed. A read may then expose `exposed`, or anything. */
    const char *gap;
    object_id exposed;
    gva_t sock; /* if it is a socket */
};

/* A descriptor that a system call in progress uses. */
struct call_end {
    gva_t file; /* 0 if this end is unused */
    gva_t backing_file;
    struct passage passage;
};

struct mapping_request {
    struct passage passage;
    uint64_t size;
    bool is_anonymous; /* and shared */
    bool is_shared_and_writable;
    bool allows_writes;
    bool writes_unfollowed;
};

/* A script's interpreter may be a script; the kernel allows a few levels. */
#define MAX_EXECUTED_FILES 8

struct thread {
    struct activity *activity;
    gva_t task;
    struct process *process;

    /* The system call in progress, if `rule` is set. */
    const struct call_rule *rule;
    struct syscall syscall;
    const char *operation;
    struct call_end ends[2]; /* indexed by enum transfer_side */
    flow_id *flows;
    size_t flow_count;
    size_t flow_capacity;
    /* Of the datagrams that the call has sent. */
    object_id last_destination;
    size_t destination_count;

    /* Carried from one hook to a later one. */
    object_id executed_files[MAX_EXECUTED_FILES];
    size_t executed_file_count;
    struct mapping_request mapping_request;
    gva_t dentry_being_linked;
};

enum transfer_side {
    SIDE_READ,
    SIDE_WRITE,
};

/* A table of these ends with a zeroed entry. */
struct activity_hook {
    const char *function;
    const char *via;
    void (*handle)(struct activity *activity, const struct kernel_call *call);
    /* If set, only kernels that have this symbol need the hook. */
    const char *only_with;
};

/* stream.c: emitting events. Flows from or to NO_OBJECT are not emitted, and their ID is 0. */
void stream_act_as(struct activity *activity, gva_t task, const char *via);
void stream_emit(struct activity *activity, struct guest_event event);
object_id stream_create(struct activity *activity, const struct object_facts *facts,
                        const char *path);
void stream_describe(struct activity *activity, enum event_type type, object_id object,
                     const struct object_facts *facts, const char *path);
void stream_destroy(struct activity *activity, object_id object);
flow_id stream_open(struct activity *activity, enum event_type type, object_id source,
                    object_id destination);
void stream_complete(struct activity *activity, flow_id flow, uint64_t bytes);
void stream_cancel(struct activity *activity, flow_id flow);
/* A transfer that takes no time. */
void stream_move(struct activity *activity, object_id source, object_id destination);
void stream_gap(const struct thread *thread, object_id exposed, const char *via);

/* processes.c */
extern const struct activity_hook process_hooks[];
/* NULL for the idle task, and for a task that has begun to exit. */
struct thread *thread_find(const struct activity *activity, gva_t task);
void processes_after_prctl(struct thread *thread, uint64_t result);
void processes_end_all(struct activity *activity);

/* memory.c: address spaces, and what is mapped in them. */
extern const struct activity_hook memory_hooks[];
void memory_create(struct process *process);
void memory_copy(struct activity *activity, struct process *child, const struct process *parent);
void memory_share(struct activity *activity, struct process *child, const struct process *parent);
void memory_leave(struct activity *activity, struct process *process);
/* What the system calls of these names do when they succeed. */
void memory_after_munmap(struct thread *thread, uint64_t result);
void memory_after_mremap(struct thread *thread, uint64_t result);
void memory_after_mprotect(struct thread *thread, uint64_t result);
void memory_after_shmdt(struct thread *thread, uint64_t result);

/* files.c: regular files that hold data. */
extern const struct activity_hook file_hooks[];
object_id files_object(struct activity *activity, gva_t open_file);
void files_after_reboot(struct activity *activity);
void files_free(struct activity *activity);

/* names.c: lookups, links, renames and removals. */
extern const struct activity_hook name_hooks[];
void names_after_mounts_moved(struct activity *activity);
void names_free(struct activity *activity);

/* sockets.c */
extern const struct activity_hook socket_hooks[];
struct passage sockets_passage(struct activity *activity, gva_t sock, enum transfer_side side);
void sockets_after_send(struct thread *thread, gva_t sock);
void sockets_end_all(struct activity *activity);

/* passages.c: from an open file to its object, with pipes and terminals. */
extern const struct activity_hook passage_hooks[];
struct passage passage_of_file(struct thread *thread, gva_t open_file, enum transfer_side side);
void passage_report_gap(const struct thread *thread, const struct passage *passage,
                        enum transfer_side side);
void passages_end_all(struct activity *activity);

/* calls.c: system calls. */
extern const struct activity_hook call_hooks[];
struct error *calls_attach(struct activity *activity) MUST_CHECK;
bool calls_is_transferring(const struct thread *thread);
/* For a destination that the kernel chooses once the call has begun. */
void calls_add_destination(struct thread *thread, object_id destination);
/* For a file that a transfer reaches, which under overlayfs is not the descriptor's own. */
void calls_add_file(struct thread *thread, enum transfer_side side, gva_t file);
/* Ends the flows of a call that will never return. */
void calls_abandon(struct thread *thread);

/* gaps.c: ways to reach data that are reported and not followed. */
extern const struct activity_hook gap_hooks[];
extern const struct activity_hook inventory_hooks[];

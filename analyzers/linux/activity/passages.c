/* What reading or writing an open file does, by its kind. Pipes and terminals are kept here. */
#include "analyzers/linux/activity/internal.h"
#include "analyzers/linux/vfs.h"
#include "base/alloc.h"

#include <linux/magic.h>
#include <linux/major.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define PTY_TYPE_MASTER 1
#define TERMINAL_NAME_SIZE 64

/* A pipe, which is one object, or a terminal, which is two. */
struct conduit {
    object_id input;
    object_id output;
    flow_id echo;
};

static void end_conduit(struct activity *activity, struct conduit *conduit)
{
    if (conduit) {
        stream_complete(activity, conduit->echo, 0);
        stream_destroy(activity, conduit->input);
        stream_destroy(activity, conduit->output);
        free(conduit);
    }
}

/* A FIFO's data lasts only while it is open, so its object is the pipe and not the inode. */
static object_id pipe_object(struct activity *activity, gva_t file, const struct vfs_inode *inode)
{
    const struct kernel *kernel = activity->kernel;
    gva_t address = kernel_get(kernel, file, FIELD_FILE_PRIVATE);
    struct conduit *pipe = map_get_u64(&activity->pipes, address);
    if (!pipe && address) {
        struct object_facts facts = {.kind = OBJECT_PIPE, .inode = inode->number};
        char *path = inode->magic == PIPEFS_MAGIC ? NULL : vfs_opened_path(kernel, file);
        pipe = alloc_zeroed(sizeof(*pipe));
        pipe->output = stream_create(activity, &facts, path);
        map_put_u64(&activity->pipes, address, pipe);
        free(path);
    }
    return pipe ? pipe->output : NO_OBJECT;
}

static void on_pipe_free(struct activity *activity, const struct kernel_call *call)
{
    end_conduit(activity, map_take_u64(&activity->pipes, call->arguments[0]));
}

static struct conduit *create_terminal(struct activity *activity, gva_t tty, bool is_pseudo)
{
    const struct kernel *kernel = activity->kernel;
    char name[TERMINAL_NAME_SIZE];
    if (is_pseudo) {
        snprintf(name, sizeof(name), "pts/%u", (unsigned)kernel_get(kernel, tty, FIELD_TTY_INDEX));
    } else {
        kernel_read_string(kernel, kernel_member(kernel, tty, FIELD_TTY_NAME), name, sizeof(name));
    }
    char *path = alloc_format("/dev/%s", name);
    struct conduit *terminal = alloc_zeroed(sizeof(*terminal));
    struct object_facts facts = {
        .kind = OBJECT_TERMINAL, .direction = DIRECTION_IN, .is_external = !is_pseudo};
    terminal->input = stream_create(activity, &facts, path);
    facts.direction = DIRECTION_OUT;
    terminal->output = stream_create(activity, &facts, path);
    free(path);

    const char *via = activity->via;
    activity->via = "echo";
    terminal->echo = stream_open(activity, EVENT_CONNECT, terminal->input, terminal->output);
    activity->via = via;
    map_put_u64(&activity->terminals, tty, terminal);
    return terminal;
}

/* The master of a pseudoterminal writes its input and reads its output. */
static object_id terminal_object(struct activity *activity, gva_t file, enum transfer_side side)
{
    const struct kernel *kernel = activity->kernel;
    gva_t tty =
        kernel_get(kernel, kernel_get(kernel, file, FIELD_FILE_PRIVATE), FIELD_TTY_FILE_TTY);
    gva_t link = kernel_get(kernel, tty, FIELD_TTY_LINK);
    gva_t driver = kernel_get(kernel, tty, FIELD_TTY_DRIVER);
    bool is_master =
        link && kernel_get(kernel, driver, FIELD_TTY_DRIVER_SUBTYPE) == PTY_TYPE_MASTER;
    gva_t slave = is_master ? link : tty;
    struct conduit *terminal = map_get_u64(&activity->terminals, slave);
    if (!terminal) {
        terminal = create_terminal(activity, slave, link != 0);
    }
    return (side == SIDE_WRITE) == is_master ? terminal->input : terminal->output;
}

/* release_tty(tty), for the end that was closed last. */
static void on_terminal_release(struct activity *activity, const struct kernel_call *call)
{
    gva_t link = kernel_get(activity->kernel, call->arguments[0], FIELD_TTY_LINK);
    end_conduit(activity, map_take_u64(&activity->terminals, call->arguments[0]));
    end_conduit(activity, map_take_u64(&activity->terminals, link));
}

static bool is_terminal(const struct kernel *kernel, gva_t file)
{
    gva_t operations = kernel_get(kernel, file, FIELD_FILE_OPERATIONS);
    return operations == kernel_symbol(kernel, "tty_fops") ||
           operations == kernel_symbol(kernel, "ptmx_fops") ||
           operations == kernel_symbol(kernel, "console_fops");
}

static struct passage device_passage(struct activity *activity, gva_t file, gva_t inode,
                                     enum transfer_side side)
{
    const struct kernel *kernel = activity->kernel;
    if (is_terminal(kernel, file)) {
        return (struct passage){.object = terminal_object(activity, file, side)};
    }
    struct vfs_device device = vfs_split_device(kernel_get(kernel, inode, FIELD_INODE_DEVICE));
    switch (device.major == MEM_MAJOR ? device.minor : 0) {
    case MINOR_NULL:
    case MINOR_ZERO:
    case MINOR_FULL:
    case MINOR_RANDOM:
    case MINOR_URANDOM:
        return (struct passage){0};
    case MINOR_MEM:
        return (struct passage){.gap = "access to physical memory"};
    default:
        return (struct passage){.gap = side == SIDE_WRITE ? "write to a device" : NULL};
    }
}

static struct passage socket_passage(struct activity *activity, gva_t file, enum transfer_side side)
{
    gva_t socket = kernel_get(activity->kernel, file, FIELD_FILE_PRIVATE);
    if (!socket) {
        return (struct passage){0};
    }
    gva_t sock = kernel_get(activity->kernel, socket, FIELD_SOCKET_SOCK);
    struct passage passage = sockets_passage(activity, sock, side);
    passage.sock = sock;
    return passage;
}

/* A descriptor opened with O_PATH has no private data, and cannot be read or written. */
struct passage passage_of_file(struct thread *thread, gva_t open_file, enum transfer_side side)
{
    struct activity *activity = thread->activity;
    gva_t inode = kernel_get(activity->kernel, open_file, FIELD_FILE_INODE);
    struct vfs_inode state = vfs_read_inode(activity->kernel, inode);
    if (S_ISREG(state.mode) && state.storage != STORAGE_NONE) {
        return files_passage(activity, open_file, side);
    }
    if (S_ISFIFO(state.mode)) {
        return (struct passage){.object = pipe_object(activity, open_file, &state)};
    }
    if (S_ISSOCK(state.mode)) {
        return socket_passage(activity, open_file, side);
    }
    if (S_ISCHR(state.mode)) {
        return device_passage(activity, open_file, inode, side);
    }
    if (S_ISBLK(state.mode)) {
        return disks_passage(thread, open_file, side);
    }
    if (state.magic == PROC_SUPER_MAGIC) {
        return inspection_passage(activity, open_file, side);
    }
    return (struct passage){.gap = side == SIDE_WRITE ? "write to a kernel interface" : NULL};
}

void passage_report_gap(const struct thread *thread, const struct passage *passage,
                        enum transfer_side side)
{
    if (passage->gap) {
        stream_gap(thread, side == SIDE_WRITE ? thread->process->object : NO_OBJECT, passage->gap);
    }
}

static void end_conduits(struct activity *activity, struct map *map)
{
    void **conduits = map_values(map);
    for (size_t i = 0; i < map->count; i++) {
        end_conduit(activity, conduits[i]);
    }
    free(conduits);
    map_free(map, NULL);
}

void passages_end_all(struct activity *activity)
{
    end_conduits(activity, &activity->pipes);
    end_conduits(activity, &activity->terminals);
}

const struct activity_hook passage_hooks[] = {
    {"free_pipe_info", "close", on_pipe_free, NULL},
    {"release_tty", "close", on_terminal_release, NULL},
    {0},
};

/* The vFile packets. They read the guest's files and the kernel's symbols, and never the host's. */
#include "base/alloc.h"
#include "replayer/gdb/session.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The protocol's numbers for errors are Linux's up to EROFS, but it has only some of them. */
#define PROTOCOL_ENAMETOOLONG 91
#define PROTOCOL_READ_ONLY 0

struct __attribute__((packed)) protocol_stat {
    uint32_t device, inode, mode, links, user, group, special_device;
    uint64_t size, block_size, blocks;
    uint32_t accessed, modified, changed;
};

static int protocol_error(int number)
{
    static const int known[] = {EPERM,  ENOENT, EBADF,  EACCES, ENOTDIR,
                                EISDIR, EINVAL, EMFILE, EROFS};
    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        if (number == known[i]) {
            return number;
        }
    }
    return number == ENAMETOOLONG ? PROTOCOL_ENAMETOOLONG : ENODEV;
}

static void reply_failure(struct session *session, int number)
{
    session_reply(session, "F-1,%x", protocol_error(number));
}

static void reply_data(struct session *session, const void *data, size_t size)
{
    session_reply(session, "F%zx;", size);
    fields_put_binary(&session->reply, data, size);
}

static int open_kernel_symbols(const struct debuggee *debuggee, struct open_file *file)
{
    struct os_kernel kernel = {0};
    struct error *error = control_describe_kernel(debuggee->control, &kernel);
    if (error) {
        error_free(error);
        buffer_free(&kernel.symbols);
        return ENOENT;
    }
    file->content = kernel.symbols;
    file->size = kernel.symbols.size;
    return 0;
}

static int open_path(const struct debuggee *debuggee, const char *path, struct open_file *file)
{
    const struct guest_os *os = debuggee->os;
    if (strcmp(path, KERNEL_SYMBOLS_PATH) == 0) {
        return open_kernel_symbols(debuggee, file);
    }
    return os->open_file ? os->open_file(os->context, path, &file->guest, &file->size) : ENOENT;
}

static void open_in_free_slot(struct session *session, const char *path)
{
    size_t slot = 0;
    while (slot < MAX_OPEN_FILES && session->files[slot].is_open) {
        slot++;
    }
    struct open_file file = {.is_open = true};
    int failure = slot == MAX_OPEN_FILES ? EMFILE : open_path(session->debuggee, path, &file);
    if (failure) {
        reply_failure(session, failure);
        return;
    }
    session->files[slot] = file;
    session_reply(session, "F%zx", slot);
}

void handle_file_open(struct session *session, struct cursor *fields)
{
    char *path = fields_text(fields);
    fields_expect(fields, ",");
    uint64_t flags = fields_number(fields);
    fields_expect(fields, ",");
    fields_number(fields);
    if (!fields_end(fields)) {
        reply_failure(session, EINVAL);
    } else if (flags != PROTOCOL_READ_ONLY) {
        reply_failure(session, EROFS);
    } else {
        open_in_free_slot(session, path);
    }
    free(path);
}

/* Replies with the failure if it returns NULL. */
static struct open_file *find_file(struct session *session, const struct cursor *fields,
                                   uint64_t slot)
{
    if (!fields_end(fields) || slot >= MAX_OPEN_FILES || !session->files[slot].is_open) {
        reply_failure(session, fields_end(fields) ? EBADF : EINVAL);
        return NULL;
    }
    return &session->files[slot];
}

void handle_file_read(struct session *session, struct cursor *fields)
{
    uint64_t slot = fields_number(fields);
    fields_expect(fields, ",");
    size_t size = min_u64(fields_number(fields), LINK_PACKET_SIZE / 2 - KIB);
    fields_expect(fields, ",");
    uint64_t offset = fields_number(fields);
    const struct open_file *file = find_file(session, fields, slot);
    if (!file) {
        return;
    }
    size = offset < file->size ? min_u64(size, file->size - offset) : 0;
    if (!size || !file->guest) {
        reply_data(session, size ? file->content.data + offset : NULL, size);
        return;
    }
    const struct guest_os *os = session->debuggee->os;
    void *data = alloc_zeroed(size);
    int failure = os->read_file(os->context, file->guest, offset, data, &size);
    if (failure) {
        reply_failure(session, failure);
    } else {
        reply_data(session, data, size);
    }
    free(data);
}

void handle_file_status(struct session *session, struct cursor *fields)
{
    const struct open_file *file = find_file(session, fields, fields_number(fields));
    if (file) {
        struct protocol_stat status = {
            .mode = htobe32(S_IFREG | S_IRUSR),
            .links = htobe32(1),
            .size = htobe64(file->size),
        };
        reply_data(session, &status, sizeof(status));
    }
}

static void close_file(const struct guest_os *os, struct open_file *file)
{
    if (file->guest) {
        os->close_file(os->context, file->guest);
    }
    buffer_free(&file->content);
    *file = (struct open_file){0};
}

void handle_file_close(struct session *session, struct cursor *fields)
{
    struct open_file *file = find_file(session, fields, fields_number(fields));
    if (file) {
        close_file(session->debuggee->os, file);
        session_reply(session, "F0");
    }
}

/* Files are always those of whatever is followed. */
void handle_file_system(struct session *session, struct cursor *fields)
{
    (void)fields;
    session_reply(session, "F0");
}

void handle_file_change(struct session *session, struct cursor *fields)
{
    (void)fields;
    reply_failure(session, EROFS);
}

void files_close_all(struct session *session)
{
    for (size_t i = 0; i < MAX_OPEN_FILES; i++) {
        close_file(session->debuggee->os, &session->files[i]);
    }
}

#include "base/perf_map.h"

#include "base/alloc.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct perf_map {
    FILE *file;
    char buffer[BUFSIZ];
};

struct error *perf_map_open(struct perf_map **map)
{
    char path[sizeof("/tmp/perf-2147483647.map")];
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    /* Anyone can guess the name, so never write through what is there already. */
    (void)unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) {
        return error_from_errno(errno, "cannot create the perf map %s", path);
    }
    FILE *file = fdopen(fd, "w");
    if (!file) {
        struct error *error = error_from_errno(errno, "cannot open the perf map %s", path);
        close(fd);
        return error;
    }
    *map = alloc_zeroed(sizeof(**map));
    (*map)->file = file;
    /* Left to choose a buffer, stdio would make a system call that the sandbox refuses. */
    setvbuf(file, (*map)->buffer, _IOFBF, sizeof((*map)->buffer));
    return NULL;
}

void perf_map_close(struct perf_map *map)
{
    if (map) {
        fclose(map->file);
        free(map);
    }
}

void perf_map_add(struct perf_map *map, const void *code, size_t size, const char *kind,
                  uint64_t guest_address)
{
    if (map) {
        fprintf(map->file, "%" PRIxPTR " %zx %s:%" PRIx64 "\n", (uintptr_t)code, size, kind,
                guest_address);
    }
}

#include "analyzers/store/seal.h"

#include "base/alloc.h"
#include "base/file.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#define FILE_NAME "the store of flows"
#define PIECE_SIZE (256 * KIB)

/* `*hash` starts as the key. */
static struct error *hash_content(int fd, uint64_t size, uint64_t *hash)
{
    uint8_t *piece = alloc_zeroed(PIECE_SIZE);
    struct error *error = NULL;
    for (uint64_t offset = 0; offset < size && !error; offset += PIECE_SIZE) {
        size_t count = min_u64(PIECE_SIZE, size - offset);
        error = file_read(fd, FILE_NAME, offset, piece, count);
        *hash = XXH3_64bits_withSeed(piece, count, *hash);
    }
    free(piece);
    return error;
}

static uint64_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_size : 0;
}

struct error *seal_write(int fd, uint64_t key)
{
    uint64_t size = size_of(fd);
    uint64_t hash = key;
    struct error *error = hash_content(fd, size, &hash);
    return error ? error : file_write(fd, FILE_NAME, size, &hash, sizeof(hash), NULL);
}

bool seal_is_intact(int fd, uint64_t key)
{
    uint64_t seal;
    uint64_t size = size_of(fd);
    if (size <= sizeof(seal)) {
        return false;
    }
    size -= sizeof(seal);
    uint64_t hash = key;
    struct error *error = file_read(fd, FILE_NAME, size, &seal, sizeof(seal));
    if (!error) {
        error = hash_content(fd, size, &hash);
    }
    bool is_intact = !error && hash == seal;
    error_free(error);
    return is_intact;
}

/*
 * The directory that keeps checkpoints between runs, with one file for each recording. A file is a
 * header and then the blocks of a block store. The first process to open it may add to it, and
 * others read what was there when they came.
 */
#pragma once

#include "base/error.h"
#include "proto/chunk.h"
#include "replayer/block_store.h"

#define BUILD_ID_MAX_SIZE 32

struct cache_header {
    uint8_t magic[16];
    uint8_t recording[LINK_SIZE];
    uint8_t build[BUILD_ID_MAX_SIZE];
    uint8_t secret[BLOCK_SECRET_SIZE];
    uint64_t end;            /* of the blocks that `latest` needs */
    struct block_ref latest; /* the owner's way in; absent in an empty file */
    uint64_t check;
};

struct cache {
    int fd;
    bool is_writable;
    struct cache_header header;
};

/* A cache without a file: empty, with a fresh secret. */
struct error *cache_init(struct cache *cache) MUST_CHECK;

/*
 * Opens the file for the recording whose chain ends in `link`, emptying it if it is stale or its
 * header is damaged, and deletes the least recently used other files down to `others_limit` bytes.
 * A NULL `directory` is the user's. After a failure the cache is as cache_init() left it.
 */
struct error *cache_open(struct cache *cache, const char *directory, const uint8_t link[LINK_SIZE],
                         uint64_t others_limit) MUST_CHECK;
void cache_close(struct cache *cache);

/* Publishes `latest`, whose blocks lie before `end`. If that fails, the old header stands. */
bool cache_commit(struct cache *cache, const struct block_ref *latest, uint64_t end);

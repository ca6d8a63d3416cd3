/*
 * A sparse array of blocks as an immutable radix tree. A new version shares all that did not change
 * with the old one, so each version is whole, any of them can be dropped, and comparing two costs
 * only as much as they differ. An absent reference is the empty tree.
 */
#pragma once

#include "replayer/block_store.h"

#define TREE_KEY_BITS 36

/* A zeroed struct is empty. The functions below want the keys ascending, without repeats. */
struct key_list {
    uint64_t *keys;
    size_t count;
    size_t capacity;
};

void key_list_add(struct key_list *list, uint64_t key);
void key_list_add_range(struct key_list *list, uint64_t first, uint64_t count);
void key_list_sort(struct key_list *list);
void key_list_free(struct key_list *list);

/* Returns the BLOCK_SIZE bytes for `key`, valid until the next call, or NULL after a failure. */
typedef const void *block_source(void *context, uint64_t key);

/*
 * Replaces `*root` with a version that has new content for `changed`. A `lasting` version lies
 * wholly in files. After a failure `*root` is as it was.
 */
bool tree_update(struct block_store *store, struct block_ref *root, bool lasting,
                 const struct key_list *changed, block_source *source, void *context) MUST_CHECK;

/* False ends the walk. */
typedef bool block_visitor(void *context, uint64_t key, const struct block_ref *block,
                           bool is_listed);

/* Visits, in order, each block of `root` that is `listed` or that differs in `other`. */
bool tree_walk(struct block_store *store, const struct block_ref *root,
               const struct block_ref *other, const struct key_list *listed, block_visitor *visit,
               void *context) MUST_CHECK;

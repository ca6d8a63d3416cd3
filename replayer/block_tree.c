#include "replayer/block_tree.h"

#include "base/alloc.h"

#include <assert.h>
#include <stdlib.h>

_Static_assert(TREE_KEY_BITS % NODE_SHIFT == 0, "every level has the same width");

void key_list_add(struct key_list *list, uint64_t key)
{
    assert(key < BIT(TREE_KEY_BITS));
    list->keys = alloc_grow(list->keys, &list->capacity, list->count + 1, sizeof(key));
    list->keys[list->count++] = key;
}

void key_list_add_range(struct key_list *list, uint64_t first, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        key_list_add(list, first + i);
    }
}

static int compare_keys(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

void key_list_sort(struct key_list *list)
{
    if (list->count == 0) {
        return;
    }
    qsort(list->keys, list->count, sizeof(*list->keys), compare_keys);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++) {
        if (list->keys[i] != list->keys[kept - 1]) {
            list->keys[kept++] = list->keys[i];
        }
    }
    list->count = kept;
}

void key_list_free(struct key_list *list)
{
    free(list->keys);
    *list = (struct key_list){0};
}

/* Goes through a tree and a list of keys together. A subtree has 2^bits keys from `first`. */
struct traversal {
    struct block_store *store;
    const struct key_list *list;
    size_t next;
    bool lasting;
    block_source *source;
    block_visitor *visit;
    void *context;
};

static bool has_listed_key(const struct traversal *traversal, uint64_t first, unsigned bits)
{
    return traversal->next < traversal->list->count &&
           traversal->list->keys[traversal->next] < first + BIT(bits);
}

static bool update_leaf(struct traversal *traversal, struct block_ref *ref, uint64_t key)
{
    uint8_t copy[BLOCK_SIZE];
    const void *data = copy;
    if (has_listed_key(traversal, key, 0)) {
        traversal->next++;
        data = traversal->source(traversal->context, key);
    } else if (!block_get(traversal->store, ref, copy, sizeof(copy))) {
        return false;
    }
    return data && block_put(traversal->store, traversal->lasting, data, BLOCK_SIZE, ref);
}

static bool update(struct traversal *traversal, struct block_ref *ref, uint64_t first,
                   unsigned bits)
{
    bool must_move = traversal->lasting && ref->place == BLOCK_IN_MEMORY;
    if (!must_move && !has_listed_key(traversal, first, bits)) {
        return true;
    }
    if (bits == 0) {
        return update_leaf(traversal, ref, first);
    }
    struct block_store *store = traversal->store;
    struct block_node node;
    if (!block_get(store, ref, &node, sizeof(node))) {
        return false;
    }
    bool succeeded = true;
    bool has_changed = must_move;
    bits -= NODE_SHIFT;
    for (uint64_t i = 0; i < NODE_CHILDREN; i++) {
        struct block_ref *child = &node.children[i];
        struct block_hash before = block_retain(child).hash;
        succeeded = succeeded && update(traversal, child, first + (i << bits), bits);
        has_changed = has_changed || !block_hash_equal(before, child->hash);
    }
    if (succeeded && has_changed && block_put_node(store, traversal->lasting, &node, ref)) {
        return true;
    }
    for (size_t i = 0; i < NODE_CHILDREN; i++) {
        block_release(store, &node.children[i]);
    }
    return succeeded && !has_changed;
}

bool tree_update(struct block_store *store, struct block_ref *root, bool lasting,
                 const struct key_list *changed, block_source *source, void *context)
{
    struct traversal traversal = {store, changed, .lasting = lasting, .source = source,
                                  .context = context};
    return update(&traversal, root, 0, TREE_KEY_BITS);
}

static bool walk(struct traversal *traversal, const struct block_ref *ref,
                 const struct block_ref *other, uint64_t first, unsigned bits)
{
    bool is_listed = has_listed_key(traversal, first, bits);
    bool is_shared = block_hash_equal(ref->hash, other->hash);
    if (is_shared && !is_listed) {
        return true;
    }
    if (bits == 0) {
        traversal->next += is_listed;
        return traversal->visit(traversal->context, first, ref, is_listed);
    }
    struct block_node node;
    struct block_node other_node;
    bool succeeded = block_get(traversal->store, ref, &node, sizeof(node)) &&
                     (is_shared || block_get(traversal->store, other, &other_node, sizeof(node)));
    const struct block_ref *others = is_shared ? node.children : other_node.children;
    bits -= NODE_SHIFT;
    for (uint64_t i = 0; i < NODE_CHILDREN && succeeded; i++) {
        succeeded = walk(traversal, &node.children[i], &others[i], first + (i << bits), bits);
    }
    return succeeded;
}

bool tree_walk(struct block_store *store, const struct block_ref *root,
               const struct block_ref *other, const struct key_list *listed, block_visitor *visit,
               void *context)
{
    struct traversal traversal = {store, listed, .visit = visit, .context = context};
    return walk(&traversal, root, other, 0, TREE_KEY_BITS);
}

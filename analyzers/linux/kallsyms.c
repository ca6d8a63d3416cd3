/*
 * The tables, each aligned to 8 bytes, are:
 *
 *   addresses    32 bits a symbol, then the 64-bit base that they are relative to
 *   count        32 bits
 *   names        for each symbol a length and that many tokens, which spell its type and name
 *   markers      the offset in `names` of every 256th symbol
 *   ...          in some kernels, an index that we do not need
 *   tokens       256 strings
 *   token index  16 bits a token
 *
 * From Linux 6.4 the addresses come last. Only the tokens can be recognised by content, since a
 * digit is its own token, so the search starts there and works backwards.
 */
#include "analyzers/linux/kallsyms.h"

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/cursor.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define TABLE_ALIGNMENT 8
#define TOKEN_COUNT 256
#define SYMBOLS_PER_MARKER 256
#define MAX_SYMBOLS (1U << 21)
#define MAX_NAME_SIZE 512
#define SLOTS_PER_SYMBOL 4
#define LONG_LENGTH_FLAG 0x80
/* Bounds the work that an image full of near misses can cause. */
#define MAX_SEARCH_STEPS (UINT64_C(1) << 25)

static const char digit_tokens[] = {'0', 0, '1', 0, '2', 0, '3', 0, '4', 0,
                                    '5', 0, '6', 0, '7', 0, '8', 0, '9', 0};

struct kallsyms {
    struct kallsyms_symbol *symbols;
    size_t count;
    struct buffer names; /* one after another, each with its terminator */
    /* An open hash table of indexes plus one. A map would take most of the time to start. */
    uint32_t *by_name;
    size_t slot_count;
};

struct search {
    struct cursor image;
    uint64_t steps;
    const char *tokens[TOKEN_COUNT];
    size_t tokens_start;
    size_t token_index_end;
    size_t count_start;
    uint32_t count;
};

static struct cursor image_at(const struct search *search, uint64_t offset)
{
    struct cursor cursor = search->image;
    cursor_seek(&cursor, offset);
    return cursor;
}

static bool take_step(struct search *search)
{
    return ++search->steps < MAX_SEARCH_STEPS;
}

static const char *take_token(struct cursor *cursor)
{
    size_t limit = min_u64(cursor_remaining(cursor), MAX_NAME_SIZE);
    size_t length = limit ? strnlen((const char *)cursor->data + cursor->offset, limit) : 0;
    return length < limit ? (const char *)cursor_take(cursor, length + 1) : NULL;
}

/* Accepts the digits at `digits_start` if an index follows that agrees with every token. */
static bool find_tokens(struct search *search, size_t digits_start)
{
    struct cursor tokens = image_at(search, digits_start);
    for (unsigned i = '0'; i < TOKEN_COUNT; i++) {
        if (!take_step(search) || !take_token(&tokens)) {
            return false;
        }
    }
    size_t index_start = align_up(tokens.offset, TABLE_ALIGNMENT);
    struct cursor index = image_at(search, index_start + '0' * sizeof(uint16_t));
    search->tokens_start = digits_start - cursor_u16(&index);
    search->token_index_end = index_start + TOKEN_COUNT * sizeof(uint16_t);

    tokens = image_at(search, search->tokens_start);
    index = image_at(search, index_start);
    for (unsigned i = 0; i < TOKEN_COUNT; i++) {
        if (cursor_u16(&index) != tokens.offset - search->tokens_start) {
            return false;
        }
        search->tokens[i] = take_token(&tokens);
        if (!search->tokens[i]) {
            return false;
        }
    }
    return !index.failed;
}

/* Returns the tokens of the next name, or NULL. */
static const uint8_t *take_name(struct cursor *names, size_t *length)
{
    *length = cursor_u8(names);
    if (*length & LONG_LENGTH_FLAG) {
        *length = (*length - LONG_LENGTH_FLAG) + (size_t)cursor_u8(names) * LONG_LENGTH_FLAG;
    }
    return *length > 0 && *length <= MAX_NAME_SIZE ? cursor_take(names, *length) : NULL;
}

/* Whether `start` holds a count, that many names, and markers that agree with them. */
static bool is_count(struct search *search, size_t start)
{
    struct cursor names = image_at(search, start);
    uint64_t count = cursor_u64(&names);
    if (count <= SYMBOLS_PER_MARKER || count > MAX_SYMBOLS) {
        return false;
    }
    size_t names_start = names.offset;
    size_t last_marked = 0;
    for (size_t i = 0, length; i < count; i++) {
        if (i % SYMBOLS_PER_MARKER == 0) {
            last_marked = names.offset - names_start;
        }
        if (!take_step(search) || !take_name(&names, &length) ||
            names.offset > search->tokens_start) {
            return false;
        }
    }
    size_t last_marker = (count - 1) / SYMBOLS_PER_MARKER * sizeof(uint32_t);
    struct cursor marker = image_at(search, align_up(names.offset, TABLE_ALIGNMENT) + last_marker);
    search->count_start = start;
    search->count = count;
    return cursor_u32(&marker) == last_marked;
}

static bool find_names(struct search *search)
{
    size_t start = search->tokens_start - search->tokens_start % TABLE_ALIGNMENT;
    while (start > 0 && take_step(search)) {
        start -= TABLE_ALIGNMENT;
        if (is_count(search, start)) {
            return true;
        }
    }
    return false;
}

static bool find_tables(struct search *search)
{
    const uint8_t *start = search->image.data;
    const uint8_t *end = start + search->image.size;
    for (const uint8_t *next = start; take_step(search); next++) {
        next = memmem(next, end - next, digit_tokens, sizeof(digit_tokens));
        if (!next) {
            return false;
        }
        if (find_tokens(search, next - start) && find_names(search)) {
            return true;
        }
    }
    return false;
}

/* Spells out the next name, whose first letter is its type, and returns the length. */
static size_t expand_name(const struct search *search, struct cursor *names,
                          char text[MAX_NAME_SIZE])
{
    size_t token_count;
    const uint8_t *tokens = take_name(names, &token_count);
    size_t length = 0;
    for (size_t i = 0; i < token_count && length < MAX_NAME_SIZE; i++) {
        size_t size = strnlen(search->tokens[tokens[i]], MAX_NAME_SIZE - length);
        memcpy(text + length, search->tokens[tokens[i]], size);
        length += size;
    }
    return length;
}

static void read_names(const struct search *search, struct kallsyms *table)
{
    struct cursor names = image_at(search, search->count_start + TABLE_ALIGNMENT);
    for (size_t i = 0; i < search->count; i++) {
        char text[MAX_NAME_SIZE];
        size_t length = expand_name(search, &names, text);
        if (length >= 2) {
            table->symbols[i].type = text[0];
            buffer_append(&table->names, text + 1, length - 1);
        }
        buffer_append(&table->names, "", 1);
    }
    const char *name = (const char *)table->names.data;
    for (size_t i = 0; i < search->count; i++, name += strlen(name) + 1) {
        table->symbols[i].name = name;
    }
}

/* The slot that has `name`, or the empty one where it belongs. */
static uint32_t *find_slot(const struct kallsyms *table, const char *name)
{
    for (uint64_t place = XXH3_64bits(name, strlen(name));; place++) {
        uint32_t *slot = &table->by_name[place % table->slot_count];
        if (!*slot || strcmp(table->symbols[*slot - 1].name, name) == 0) {
            return slot;
        }
    }
}

static void index_names(struct kallsyms *table)
{
    table->slot_count = table->count * SLOTS_PER_SYMBOL + 1;
    table->by_name = alloc_zeroed(table->slot_count * sizeof(*table->by_name));
    for (size_t i = 0; i < table->count; i++) {
        const struct kallsyms_symbol *symbol = &table->symbols[i];
        uint32_t *slot = find_slot(table, symbol->name);
        bool is_better = !*slot || (isupper((uint8_t)symbol->type) &&
                                    !isupper((uint8_t)table->symbols[*slot - 1].type));
        if (*symbol->name && is_better) {
            *slot = i + 1;
        }
    }
}

static size_t address_table_size(const struct search *search)
{
    return align_up(search->count * sizeof(uint32_t), TABLE_ALIGNMENT);
}

/* With `has_absolute`, per-CPU offsets stand as they are, and the rest count down from -1. */
static bool read_addresses(const struct search *search, size_t start, bool has_absolute,
                           struct kallsyms *table)
{
    struct cursor values = image_at(search, start);
    struct cursor base_field = values;
    cursor_take(&base_field, address_table_size(search));
    gva_t base = cursor_u64(&base_field);
    for (size_t i = 0; i < search->count; i++) {
        uint32_t value = cursor_u32(&values);
        if (!has_absolute) {
            table->symbols[i].address = base + value;
        } else {
            table->symbols[i].address = value <= INT32_MAX ? value : base + ~value;
        }
    }
    return !base_field.failed;
}

static bool find_addresses(const struct search *search, const char *known_name, gva_t known_address,
                           struct kallsyms *table)
{
    const size_t places[] = {
        search->count_start - sizeof(gva_t) - address_table_size(search),
        search->token_index_end,
    };
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        for (int has_absolute = 1; has_absolute >= 0; has_absolute--) {
            gva_t address;
            if (read_addresses(search, places[i], has_absolute, table) &&
                kallsyms_find(table, known_name, &address) && address == known_address) {
                return true;
            }
        }
    }
    return false;
}

struct error *kallsyms_parse(const uint8_t *image, size_t size, const char *known_name,
                             gva_t known_address, struct kallsyms **symbols)
{
    struct search search = {.image = cursor_over(image, size)};
    if (!find_tables(&search)) {
        return error_new(ERROR_FAILED, "it has no symbol table; it must be Linux, built with "
                                       "CONFIG_KALLSYMS_ALL");
    }
    struct kallsyms *table = alloc_zeroed(sizeof(*table));
    table->symbols = alloc_zeroed(search.count * sizeof(*table->symbols));
    table->count = search.count;
    read_names(&search, table);
    index_names(table);
    if (!find_addresses(&search, known_name, known_address, table)) {
        kallsyms_free(table);
        return error_new(ERROR_FAILED, "its symbol table stores addresses in an unknown form");
    }
    *symbols = table;
    return NULL;
}

void kallsyms_free(struct kallsyms *symbols)
{
    if (symbols) {
        free(symbols->by_name);
        buffer_free(&symbols->names);
        free(symbols->symbols);
        free(symbols);
    }
}

bool kallsyms_find(const struct kallsyms *symbols, const char *name, gva_t *address)
{
    uint32_t slot = *find_slot(symbols, name);
    if (slot) {
        *address = symbols->symbols[slot - 1].address;
    }
    return slot != 0;
}

const struct kallsyms_symbol *kallsyms_all(const struct kallsyms *symbols, size_t *count)
{
    *count = symbols->count;
    return symbols->symbols;
}

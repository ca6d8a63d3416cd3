/*
 * The fields inside a packet of gdb's remote protocol. They are taken from a cursor, so a parser
 * can take them all and then ask fields_end() once.
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* From 0 to 15, or -1. */
int fields_hex_digit(int character);

/* Moves past `text` if that comes next. It never fails the cursor. */
bool fields_skip(struct cursor *fields, const char *text);

/* The same, but fails the cursor if it does not. */
void fields_expect(struct cursor *fields, const char *text);

/* Moves past the next `separator`, or to the end. */
void fields_skip_past(struct cursor *fields, char separator);

/* A hexadecimal number of at most 64 bits. */
uint64_t fields_number(struct cursor *fields);

/* A thread's id. "Any" and "all" are both 0. */
uint32_t fields_thread(struct cursor *fields);

/* Pairs of hexadecimal digits, as a string that the caller frees. A NUL fails the cursor. */
char *fields_text(struct cursor *fields);

/* Whether every field was sound, and nothing follows them. */
bool fields_end(const struct cursor *fields);

void fields_put_text(struct buffer *packet, const char *text);
void fields_put_hex(struct buffer *packet, const void *data, size_t size);

/* Bytes as they are, except those that framing would misread. */
void fields_put_binary(struct buffer *packet, const void *data, size_t size);

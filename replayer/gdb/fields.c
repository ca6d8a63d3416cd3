#include "replayer/gdb/fields.h"

#include <string.h>

#define ESCAPE '}'
#define ESCAPED_BIT 0x20

static const char hex_digits[] = "0123456789abcdef";

int fields_hex_digit(int character)
{
    if (character >= '0' && character <= '9') {
        return character - '0';
    }
    if (character >= 'a' && character <= 'f') {
        return character - 'a' + 10;
    }
    return character >= 'A' && character <= 'F' ? character - 'A' + 10 : -1;
}

bool fields_skip(struct cursor *fields, const char *text)
{
    size_t size = strlen(text);
    if (fields->failed || cursor_remaining(fields) < size ||
        memcmp(fields->data + fields->offset, text, size) != 0) {
        return false;
    }
    fields->offset += size;
    return true;
}

void fields_expect(struct cursor *fields, const char *text)
{
    if (!fields_skip(fields, text)) {
        fields->failed = true;
    }
}

void fields_skip_past(struct cursor *fields, char separator)
{
    while (!fields->failed && cursor_remaining(fields) && (char)cursor_u8(fields) != separator) {
    }
}

static int next_digit(const struct cursor *fields)
{
    bool has_more = !fields->failed && cursor_remaining(fields);
    return has_more ? fields_hex_digit(fields->data[fields->offset]) : -1;
}

uint64_t fields_number(struct cursor *fields)
{
    uint64_t value = 0;
    fields->failed |= next_digit(fields) < 0;
    for (int digit; (digit = next_digit(fields)) >= 0; fields->offset++) {
        fields->failed |= value > UINT64_MAX / 16;
        value = value * 16 + digit;
    }
    return fields->failed ? 0 : value;
}

uint32_t fields_thread(struct cursor *fields)
{
    uint64_t id = fields_skip(fields, "-1") ? 0 : fields_number(fields);
    fields->failed |= id > UINT32_MAX;
    return id;
}

char *fields_text(struct cursor *fields)
{
    struct buffer text = {0};
    while (next_digit(fields) >= 0) {
        int high = fields_hex_digit(cursor_u8(fields));
        int low = fields_hex_digit(cursor_u8(fields));
        char character = (char)(high * 16 + low);
        fields->failed |= low < 0 || !character;
        buffer_append(&text, &character, 1);
    }
    return buffer_take_string(&text);
}

bool fields_end(const struct cursor *fields)
{
    return !fields->failed && !cursor_remaining(fields);
}

void fields_put_text(struct buffer *packet, const char *text)
{
    buffer_append(packet, text, strlen(text));
}

void fields_put_hex(struct buffer *packet, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        char pair[] = {hex_digits[bytes[i] / 16], hex_digits[bytes[i] % 16]};
        buffer_append(packet, pair, sizeof(pair));
    }
}

void fields_put_binary(struct buffer *packet, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = bytes[i];
        if (byte == '$' || byte == '#' || byte == '*' || byte == ESCAPE) {
            buffer_append(packet, (uint8_t[]){ESCAPE, byte ^ ESCAPED_BIT}, 2);
        } else {
            buffer_append(packet, &byte, 1);
        }
    }
}

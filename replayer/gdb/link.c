#include "replayer/gdb/link.h"

#include "base/clock.h"
#include "replayer/gdb/fields.h"

#include <string.h>

#define CONTROL_C 3
#define END_OF_INPUT (-1)
#define KEEP_ALIVE_NS (NS_PER_SECOND / 2)
#define GREETING "qSupported"
#define PRINT_CHUNK KIB

void link_free(struct link *link)
{
    buffer_free(&link->frame);
}

static void send_bytes(struct link *link, const void *data, size_t size)
{
    if (!link->is_closed && !transport_write(link->transport, data, size)) {
        link->is_closed = true;
    }
    link->last_sent = clock_monotonic();
}

void link_send(struct link *link, const void *payload, size_t size)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum += ((const uint8_t *)payload)[i];
    }
    link->frame.size = 0;
    buffer_append(&link->frame, "$", 1);
    buffer_append(&link->frame, payload, size);
    buffer_append_format(&link->frame, "#%02x", sum);
    send_bytes(link, link->frame.data, link->frame.size);
}

void link_print(struct link *link, const char *text)
{
    struct buffer payload = {0};
    for (size_t left = strlen(text), part; left; left -= part, text += part) {
        part = min_u64(left, PRINT_CHUNK);
        payload.size = 0;
        buffer_append(&payload, "O", 1);
        fields_put_hex(&payload, text, part);
        link_send(link, payload.data, payload.size);
    }
    buffer_free(&payload);
}

static int peek_byte(struct link *link)
{
    if (link->input_start == link->input_end && !link->is_closed) {
        link->input_start = 0;
        link->input_end = transport_read(link->transport, link->input, sizeof(link->input));
        link->is_closed = link->input_end == 0;
    }
    return link->is_closed ? END_OF_INPUT : link->input[link->input_start];
}

static int take_byte(struct link *link)
{
    int byte = peek_byte(link);
    link->input_start += byte != END_OF_INPUT;
    return byte;
}

static void take_byte_between_packets(struct link *link)
{
    int byte = take_byte(link);
    if (byte == CONTROL_C) {
        link->is_interrupted = true;
    } else if (byte == '-' && !link->omits_acks) {
        send_bytes(link, link->frame.data, link->frame.size);
    }
}

/* Reads from "$" to the checksum, and says whether that matches. One byte too many is kept. */
static bool take_frame(struct link *link, struct buffer *payload)
{
    uint8_t sum = 0;
    for (int byte = take_byte(link); byte != '#' && byte != END_OF_INPUT; byte = take_byte(link)) {
        sum += byte;
        if (byte == '$') {
            payload->size = 0;
            sum = 0;
        } else if (payload->size <= LINK_PACKET_SIZE) {
            *(uint8_t *)buffer_extend(payload, 1) = byte;
        }
    }
    int high = fields_hex_digit(take_byte(link));
    int low = fields_hex_digit(take_byte(link));
    return high >= 0 && low >= 0 && high * 16 + low == sum;
}

/* While a slow start keeps gdb waiting, it repeats its first packet, and expects one reply. */
static bool is_greeting_repeated(const struct link *link, const struct buffer *payload)
{
    const uint8_t *next = link->input + link->input_start;
    size_t size = strlen(GREETING);
    bool has_replied = link->frame.size != 0;
    return !has_replied && payload->size >= size && memcmp(payload->data, GREETING, size) == 0 &&
           link->input_end - link->input_start > size && memcmp(next, "$" GREETING, size + 1) == 0;
}

bool link_receive(struct link *link, struct buffer *payload)
{
    while (peek_byte(link) != END_OF_INPUT) {
        if (peek_byte(link) != '$') {
            take_byte_between_packets(link);
            continue;
        }
        bool is_sound = take_frame(link, payload);
        if (is_greeting_repeated(link, payload)) {
            continue;
        }
        if (!link->omits_acks) {
            send_bytes(link, is_sound ? "+" : "-", 1);
        }
        if (is_sound && payload->size <= LINK_PACKET_SIZE) {
            buffer_append(payload, "", 1);
            payload->size--;
            link->last_sent = clock_monotonic();
            return true;
        }
        if (is_sound || link->omits_acks) {
            link_send(link, LINK_ERROR, strlen(LINK_ERROR));
        }
    }
    return false;
}

void link_attend(struct link *link)
{
    for (size_t i = 0; i < sizeof(link->input) && !link->is_closed; i++) {
        bool has_input =
            link->input_start < link->input_end || transport_is_readable(link->transport);
        if (!has_input || peek_byte(link) == '$') {
            break;
        }
        take_byte_between_packets(link);
    }
    /* While gdb waits for a reply it skips stray bytes, and each restarts its timeout. */
    if (clock_monotonic() - link->last_sent >= KEEP_ALIVE_NS) {
        send_bytes(link, "+", 1);
    }
}

/* Feeds the gdb stub malformed, oversized and random packets, from a file in place of a pipe. */
#include "support.h"

#include "base/alloc.h"
#include "replayer/checkpoints.h"
#include "replayer/gdb/fields.h"
#include "replayer/gdb/link.h"
#include "replayer/gdb/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SEEDS 4
#define PACKETS_PER_SEED 4000
#define FILE_SIZE 100000
#define GUEST_PID 7
#define PROBE "qAttached"

/* A guest system whose one process never runs, and whose names are hostile. */

static const char hostile_name[] = "$#}*<'&\x1b[2J\xff";

static struct error *describe_kernel(void *context, struct os_kernel *kernel)
{
    (void)context;
    fields_put_text(&kernel->symbols, hostile_name);
    return NULL;
}

static struct error *list_processes(void *context, os_process_fn *visit, void *listener)
{
    (void)context;
    visit(listener, &(struct os_process){GUEST_PID, .name = hostile_name});
    return NULL;
}

static struct error *follow(void *context, const struct os_selector *selector, uint32_t *pid)
{
    (void)context;
    *pid = GUEST_PID;
    return selector->pid == GUEST_PID ? NULL : error_new(ERROR_FAILED, "no such process");
}

static uint32_t running_thread(void *context)
{
    (void)context;
    return 0;
}

static void list_threads(void *context, os_thread_fn *visit, void *listener)
{
    (void)context;
    visit(listener, &(struct os_thread){GUEST_PID, hostile_name});
}

static int open_file(void *context, const char *path, struct os_file **file, uint64_t *size)
{
    (void)context;
    if (path[0] != '/') {
        return ENOENT;
    }
    *file = alloc_zeroed(1);
    *size = FILE_SIZE;
    return 0;
}

static int read_file(void *context, struct os_file *file, uint64_t offset, void *data, size_t *size)
{
    (void)context;
    (void)file;
    assert_true(offset <= FILE_SIZE && *size <= FILE_SIZE - offset);
    memset(data, '#', *size);
    return 0;
}

static void close_file(void *context, struct os_file *file)
{
    (void)context;
    free(file);
}

static const struct guest_os os = {
    .describe_kernel = describe_kernel,
    .list_processes = list_processes,
    .follow = follow,
    .running_thread = running_thread,
    .list_threads = list_threads,
    .open_file = open_file,
    .read_file = read_file,
    .close_file = close_file,
};

static struct error *parse_position(const char *text, struct replay_target *target)
{
    char *end;
    *target = (struct replay_target){TARGET_POSITION, .position = {strtoull(text, &end, 10), 0}};
    return *end ? error_new(ERROR_USAGE, "'%s' is not a position", text) : NULL;
}

static char *describe_position(const struct replay *replay)
{
    return alloc_format("%llu", (unsigned long long)replay_position(replay).branches);
}

static void note(const char *text)
{
    (void)text;
}

/* Returns the descriptor that `fd` was. */
static int redirect(int fd, const char *path, int flags)
{
    int saved = dup(fd);
    int file = open(path, flags, S_IRUSR | S_IWUSR);
    assert_int_equal(dup2(file, fd), fd);
    close(file);
    return saved;
}

static void restore(int fd, int saved)
{
    dup2(saved, fd);
    close(saved);
}

/* Returns all that the stub writes in answer to `input`, which it frees. */
static struct buffer converse(struct buffer *input)
{
    struct gdb_options options = {"-", .parse_position = parse_position,
                                  .describe_position = describe_position, .note = note};
    struct gdb_server *server;
    struct replay *replay;
    expect_success(gdb_server_create(&options, &server));
    expect_success(replay_open(RECORDING, &(struct replay_options){0}, &replay));
    struct checkpoint_options checkpoints = {
        .no_cache = true, .is_interrupted = gdb_server_is_interrupted, .context = server};
    expect_success(replay_enable_checkpoints(replay, &checkpoints));
    save_file("input", input->data, input->size);
    buffer_free(input);

    fflush(stdout);
    int saved_input = redirect(STDIN_FILENO, "input", O_RDONLY);
    int saved_output = redirect(STDOUT_FILENO, "output", O_WRONLY | O_CREAT | O_TRUNC);
    struct error *error = gdb_server_run(server, replay, &os);
    restore(STDIN_FILENO, saved_input);
    restore(STDOUT_FILENO, saved_output);
    expect_success(error);
    replay_close(replay);
    gdb_server_destroy(server);
    return load_file("output");
}

static uint8_t checksum(const uint8_t *bytes, size_t size)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum += bytes[i];
    }
    return sum;
}

static void put_packet(struct buffer *stream, const void *payload, size_t size)
{
    fields_put_text(stream, "$");
    buffer_append(stream, payload, size);
    buffer_append_format(stream, "#%02x", checksum(payload, size));
}

static void put_text_packet(struct buffer *stream, const char *text)
{
    put_packet(stream, text, strlen(text));
}

/* The next reply that is not console output, which the caller frees, or NULL. Checks the frames. */
static char *take_reply(struct cursor *output)
{
    for (;;) {
        while (fields_skip(output, "+") || fields_skip(output, "-")) {
        }
        if (!cursor_remaining(output)) {
            return NULL;
        }
        assert_true(fields_skip(output, "$"));
        const uint8_t *payload = output->data + output->offset;
        fields_skip_past(output, '#');
        size_t size = output->data + output->offset - 1 - payload;
        char expected[3];
        snprintf(expected, sizeof(expected), "%02x", checksum(payload, size));
        assert_true(fields_skip(output, expected));
        assert_true(size <= LINK_PACKET_SIZE && !memchr(payload, '$', size));
        if (size < 3 || payload[0] != 'O') {
            return alloc_format("%.*s", (int)size, payload);
        }
    }
}

static void expect_reply(struct cursor *output, const char *request, const char *start)
{
    char *reply = take_reply(output);
    if (!reply || strncmp(reply, start, strlen(start)) != 0 || (!*start && *reply)) {
        fail_msg("'%s' got '%s' and not '%s'", request, reply ? reply : "nothing", start);
    }
    free(reply);
}

static void test_malformed_packets_get_errors(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"m", "E"},
        {"m200000", "E"},
        {"m200000,", "E"},
        {"m200000,4x", "E"},
        {"m10000000000200000,4", "E"},
        {"mffffffffffffffff,ffffffffffffffff", "E"},
        {"gg", "E"},
        {"p", "E"},
        {"p1000", "E"},
        {"Z5,0,1", "E"},
        {"Z2,1000,0", "E"},
        {"Z2,ffffffffffffffff,2", "E"},
        {"z0,1000", "E"},
        {"Hx1", "E"},
        {"Hg100000000", "E"},
        {"T2", "E"},
        {"c1000", "E"},
        {"bsx", "E"},
        {"kk", "E"},
        {"Dx", "E"},
        {"vCont;", "E"},
        {"vCont;x", "E"},
        {"vCont;s:", "E"},
        {"qRcmd,6", "E"},
        {"qRcmd,00", "E"},
        {"qXfer:features:read:../../etc/passwd:0,100", "E"},
        {"qXfer:features:read:target.xml:ffffffffffffffff,100", "E"},
        {"G00", "E.a replay cannot be changed"},
        {"M200000,1:00", "E.a replay cannot be changed"},
        {"vFile:open:2f61,601,1a4", "F-1,1e"},
        {"vFile:open:2f0,0,0", "F-1,16"},
        {"vFile:pread:0,10,0", "F-1,9"},
        {"vFile:close:ffffffffffffffff", "F-1,9"},
        {"vFile:unlink:2f61", "F-1,1e"},
        {"", ""},
        {"qCRC:0,10", ""},
        {"vMustReplyEmpty", ""},
    };
    struct buffer input = {0};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        put_text_packet(&input, cases[i][0]);
    }
    struct buffer output = converse(&input);
    struct cursor replies = cursor_over(output.data, output.size);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        expect_reply(&replies, cases[i][0], cases[i][1]);
    }
    buffer_free(&output);
}

static void test_bad_frames_are_refused_and_the_next_is_served(void **state)
{
    (void)state;
    struct buffer input = {0};
    fields_put_text(&input, "$g#00$cut short");
    put_text_packet(&input, PROBE);
    fields_put_text(&input, "-");
    char *large = memset(alloc_zeroed(4 * MIB), 'q', 4 * MIB);
    put_packet(&input, large, LINK_PACKET_SIZE);
    put_packet(&input, large, LINK_PACKET_SIZE + 1);
    put_packet(&input, large, 4 * MIB);
    free(large);
    put_text_packet(&input, "QStartNoAckMode");
    fields_put_text(&input, "$g#zz");
    put_text_packet(&input, PROBE);
    fields_put_text(&input, "$unfinished");

    struct buffer output = converse(&input);
    char *text = buffer_take_string(&output);
    assert_string_equal(text, "-+$1#31$1#31+$#00+$E01#a6+$E01#a6+$OK#9a$E01#a6$1#31");
    free(text);
}

static const char *const queries[] = {
    "qSupported:swbreak+;exec-events+",
    "?",
    "g",
    "p10",
    "P0=00",
    "m200000,40",
    "M200000,1:00",
    "Hg1",
    "Hc-1",
    "T1",
    "qC",
    "qOffsets",
    "Z0,200010,1",
    "z0,200010,1",
    "Z1,200020,1",
    "Z2,300000,8",
    "z2,300000,8",
    "Z3,300010,4",
    "Z4,300020,2",
    "vCont?",
    "qXfer:features:read:target.xml:0,fff",
    "qXfer:threads:read::0,fff",
    "qXfer:exec-file:read::2,fff",
    "qXfer:auxv:read::0,fff",
    "qXfer:libraries-svr4:read::0,fff",
    "vFile:setfs:0",
    "vFile:open:2f61,0,0",
    "vFile:open:2f2e7265636f756e742f766d6c696e7578,0,0",
    "vFile:pread:0,ffff,1000",
    "vFile:pread:1,4,2",
    "vFile:fstat:0",
    "vFile:close:1",
};

static const char *const motions[] = {"c",  "s",  "C05",         "S05",
                                      "bc", "bs", "vCont;s:1;c", "vCont;s:7"};

static const char *const monitor_lines[] = {
    "help",
    "position",
    "goto 2000",
    "goto here",
    "bookmarks",
    "bookmark here",
    "delete-bookmark here",
    "processes",
    "follow 7",
    "follow machine",
    "physical 0x1000 40",
    "translate 0x200000 0x2000",
};

#define PICK(seed, array) ((array)[next_random(seed) % ARRAY_SIZE(array)])

static void replace_part(struct buffer *text, size_t at, size_t removed, const void *added,
                         size_t size)
{
    struct buffer result = {0};
    buffer_append(&result, text->data, at);
    buffer_append(&result, added, size);
    buffer_append(&result, text->data + at + removed, text->size - at - removed);
    buffer_free(text);
    *text = result;
}

static void mutate(uint64_t *seed, struct buffer *text)
{
    static const char *const pieces[] = {"0",
                                         "7",
                                         "f",
                                         ",",
                                         ":",
                                         ";",
                                         " ",
                                         "-1",
                                         "}",
                                         "%n%s",
                                         "ffffffffffffffff",
                                         "7fffffffffffffff",
                                         "100000000"};
    for (uint64_t left = next_random(seed) % 4; left && text->size; left--) {
        size_t at = next_random(seed) % text->size;
        uint8_t byte = next_random(seed);
        const char *piece = PICK(seed, pieces);
        switch (next_random(seed) % 4) {
        case 0:
            text->data[at] = byte == '$' || byte == '#' ? 0 : byte;
            break;
        case 1:
            text->size = at;
            break;
        default:
            replace_part(text, at, byte % 2, piece, strlen(piece));
        }
    }
}

static bool ends_the_session(const struct buffer *payload)
{
    return payload->size && (payload->data[0] == 'k' || payload->data[0] == 'D');
}

/* A motion can run the whole recording, so they are rare. */
static void put_random_packet(uint64_t *seed, struct buffer *stream)
{
    uint64_t kind = next_random(seed) % 100;
    struct buffer payload = {0};
    if (kind < 20) {
        struct buffer line = {0};
        fields_put_text(&line, PICK(seed, monitor_lines));
        mutate(seed, &line);
        fields_put_text(&payload, "qRcmd,");
        fields_put_hex(&payload, line.data, line.size);
        buffer_free(&line);
    } else {
        fields_put_text(&payload, kind < 24 ? PICK(seed, motions) : PICK(seed, queries));
        mutate(seed, &payload);
    }
    put_packet(stream, payload.data, ends_the_session(&payload) ? 0 : payload.size);
    buffer_free(&payload);
}

static void test_each_random_packet_gets_one_sound_reply(void **state)
{
    (void)state;
    for (uint64_t first_seed = 1; first_seed <= SEEDS; first_seed++) {
        uint64_t seed = first_seed;
        struct buffer input = {0};
        put_text_packet(&input, first_seed % 2 ? "QStartNoAckMode" : "?");
        for (size_t i = 0; i < PACKETS_PER_SEED; i++) {
            put_random_packet(&seed, &input);
            fields_put_text(&input, next_random(&seed) % 500 ? "" : "\x03");
        }
        put_text_packet(&input, PROBE);
        struct buffer output = converse(&input);
        struct cursor replies = cursor_over(output.data, output.size);
        for (size_t i = 0; i < 1 + PACKETS_PER_SEED; i++) {
            char *reply = take_reply(&replies);
            assert_non_null(reply);
            /* Only a file's content may carry the guest's control characters. */
            assert_true(reply[0] == 'F' || !strchr(reply, '\x1b'));
            free(reply);
        }
        expect_reply(&replies, PROBE, "1");
        assert_null(take_reply(&replies));
        buffer_free(&output);
    }
}

static void test_the_stub_outlives_noise(void **state)
{
    (void)state;
    uint64_t seed = 1;
    struct buffer input = {0};
    fill_random(&seed, buffer_extend(&input, MIB), MIB);
    fields_put_text(&input, "#00");
    put_text_packet(&input, PROBE);
    struct buffer output = converse(&input);
    static const char answer[] = "+$1#31";
    assert_true(output.size >= strlen(answer));
    assert_memory_equal(output.data + output.size - strlen(answer), answer, strlen(answer));
    buffer_free(&output);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_malformed_packets_get_errors),
        cmocka_unit_test(test_bad_frames_are_refused_and_the_next_is_served),
        cmocka_unit_test(test_each_random_packet_gets_one_sound_reply),
        cmocka_unit_test(test_the_stub_outlives_noise),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, leave_scratch_directory);
}

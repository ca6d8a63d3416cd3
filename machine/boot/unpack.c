#include "machine/boot/unpack.h"

#include "base/alloc.h"

#include <lz4.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#define PIECE_SIZE (64 * KIB)
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
#define XZ_MEMORY_LIMIT (256 * MIB)
#define LZ4_LEGACY_MAGIC 0x184c2102u
#define LZ4_LEGACY_BLOCK_SIZE (8 * MIB)

/* One call of a streaming decoder, which sets the last three fields. */
struct step {
    const uint8_t *input;
    size_t input_size;
    uint8_t *output; /* of PIECE_SIZE */
    size_t consumed;
    size_t produced;
    bool finished;
};

/* `advance` returns false for damaged data. */
static enum unpack_result pump(struct cursor *input, struct unpack_sink sink, void *decoder,
                               bool (*advance)(void *decoder, struct step *step))
{
    uint8_t piece[PIECE_SIZE];
    for (;;) {
        struct step step = {.input = input->data + input->offset,
                            .input_size = min_u64(cursor_remaining(input), UINT32_MAX),
                            .output = piece};
        if (!advance(decoder, &step)) {
            return UNPACK_DAMAGED;
        }
        cursor_take(input, step.consumed);
        if (!sink.take(sink.context, piece, step.produced)) {
            return UNPACK_REFUSED;
        }
        if (step.finished) {
            return UNPACK_DONE;
        }
        if (!step.consumed && !step.produced) {
            return UNPACK_CUT_OFF;
        }
    }
}

static bool advance_gzip(void *decoder, struct step *step)
{
    z_stream *stream = decoder;
    stream->next_in = step->input;
    stream->avail_in = step->input_size;
    stream->next_out = step->output;
    stream->avail_out = PIECE_SIZE;
    int result = inflate(stream, Z_NO_FLUSH);
    step->consumed = step->input_size - stream->avail_in;
    step->produced = PIECE_SIZE - stream->avail_out;
    step->finished = result == Z_STREAM_END;
    return step->finished || result == Z_OK || result == Z_BUF_ERROR;
}

static enum unpack_result unpack_gzip(struct cursor *input, struct unpack_sink sink)
{
    z_stream stream = {0};
    enum unpack_result result = inflateInit2(&stream, GZIP_WINDOW_BITS) == Z_OK
                                    ? pump(input, sink, &stream, advance_gzip)
                                    : UNPACK_DAMAGED;
    inflateEnd(&stream);
    return result;
}

static bool advance_xz(void *decoder, struct step *step)
{
    lzma_stream *stream = decoder;
    stream->next_in = step->input;
    stream->avail_in = step->input_size;
    stream->next_out = step->output;
    stream->avail_out = PIECE_SIZE;
    lzma_ret result = lzma_code(stream, LZMA_RUN);
    step->consumed = step->input_size - stream->avail_in;
    step->produced = PIECE_SIZE - stream->avail_out;
    step->finished = result == LZMA_STREAM_END;
    return step->finished || result == LZMA_OK || result == LZMA_BUF_ERROR;
}

/* Reads the older LZMA format too. */
static enum unpack_result unpack_xz(struct cursor *input, struct unpack_sink sink)
{
    lzma_stream stream = LZMA_STREAM_INIT;
    enum unpack_result result = lzma_auto_decoder(&stream, XZ_MEMORY_LIMIT, 0) == LZMA_OK
                                    ? pump(input, sink, &stream, advance_xz)
                                    : UNPACK_DAMAGED;
    lzma_end(&stream);
    return result;
}

static bool advance_zstd(void *decoder, struct step *step)
{
    ZSTD_inBuffer input = {.src = step->input, .size = step->input_size};
    ZSTD_outBuffer output = {.dst = step->output, .size = PIECE_SIZE};
    size_t result = ZSTD_decompressStream(decoder, &output, &input);
    step->consumed = input.pos;
    step->produced = output.pos;
    step->finished = result == 0;
    return !ZSTD_isError(result);
}

static enum unpack_result unpack_zstd(struct cursor *input, struct unpack_sink sink)
{
    ZSTD_DStream *stream = ZSTD_createDStream();
    enum unpack_result result = stream ? pump(input, sink, stream, advance_zstd) : UNPACK_DAMAGED;
    ZSTD_freeDStream(stream);
    return result;
}

/* The legacy format has no end mark: blocks, each after its size, go on until zeros or the end. */
static enum unpack_result unpack_lz4_blocks(struct cursor *input, struct unpack_sink sink,
                                            char *block)
{
    if (cursor_u32(input) != LZ4_LEGACY_MAGIC) {
        return input->failed ? UNPACK_CUT_OFF : UNPACK_DAMAGED;
    }
    while (cursor_remaining(input) >= sizeof(uint32_t)) {
        uint32_t size = cursor_u32(input);
        if (!size) {
            break;
        }
        if (size == LZ4_LEGACY_MAGIC) {
            continue;
        }
        if (size > LZ4_COMPRESSBOUND(LZ4_LEGACY_BLOCK_SIZE)) {
            return UNPACK_DAMAGED;
        }
        const char *packed = (const char *)cursor_take(input, size);
        if (!packed) {
            return UNPACK_CUT_OFF;
        }
        int produced = LZ4_decompress_safe(packed, block, (int)size, LZ4_LEGACY_BLOCK_SIZE);
        if (produced < 0) {
            return UNPACK_DAMAGED;
        }
        if (!sink.take(sink.context, (const uint8_t *)block, produced)) {
            return UNPACK_REFUSED;
        }
    }
    return UNPACK_DONE;
}

static enum unpack_result unpack_lz4(struct cursor *input, struct unpack_sink sink)
{
    char *block = alloc_resize(NULL, LZ4_LEGACY_BLOCK_SIZE, 1);
    enum unpack_result result = unpack_lz4_blocks(input, sink, block);
    free(block);
    return result;
}

const struct unpack_format *unpack_identify(struct cursor input)
{
    /* Linux, too, goes by two bytes. */
    static const struct unpack_format formats[] = {
        {"gzip", {0x1f, 0x8b}, unpack_gzip}, {"zstd", {0x28, 0xb5}, unpack_zstd},
        {"xz", {0xfd, '7'}, unpack_xz},      {"lzma", {0x5d, 0x00}, unpack_xz},
        {"lz4", {0x02, 0x21}, unpack_lz4},   {"bzip2", {'B', 'Z'}, NULL},
        {"lzo", {0x89, 'L'}, NULL},
    };
    const uint8_t *magic = cursor_take(&input, sizeof(formats->magic));
    for (size_t i = 0; magic && i < ARRAY_SIZE(formats); i++) {
        if (memcmp(magic, formats[i].magic, sizeof(formats->magic)) == 0) {
            return &formats[i];
        }
    }
    return NULL;
}

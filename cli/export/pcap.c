/* The network card's frames as pcapng, in the host's byte order, which the format allows. */
#include "analyzers/network/traffic.h"
#include "base/buffer.h"
#include "cli/command.h"
#include "cli/export/running.h"
#include "cli/output.h"
#include "cli/version.h"

#include <string.h>

#define BLOCK_SECTION 0x0a0d0d0aU
#define BLOCK_INTERFACE 1
#define BLOCK_ENHANCED_PACKET 6
#define BLOCK_ALIGNMENT 4

#define BYTE_ORDER_MAGIC 0x1a2b3c4dU
#define LINK_ETHERNET 1
#define NANOSECOND_DIGITS 9

#define OPTION_END 0
#define OPTION_COMMENT 1
#define OPTION_SECTION_APPLICATION 4
#define OPTION_INTERFACE_DESCRIPTION 3
#define OPTION_INTERFACE_RESOLUTION 9
#define OPTION_PACKET_FLAGS 2

#define FLAG_INBOUND 1
#define FLAG_OUTBOUND 2

struct pcap_settings {
    const char *output;
    struct analysis_settings analysis;
};

struct capture {
    struct running_export export;
    struct buffer body; /* of the block being made */
    bool has_packets;
};

static void add_padded(struct capture *capture, const void *data, size_t size)
{
    static const uint8_t padding[BLOCK_ALIGNMENT];
    buffer_append(&capture->body, data, size);
    buffer_append(&capture->body, padding, align_up(size, BLOCK_ALIGNMENT) - size);
}

static void add_option(struct capture *capture, uint16_t code, const void *value, uint16_t size)
{
    const uint16_t header[] = {code, size};
    add_padded(capture, header, sizeof(header));
    add_padded(capture, value, size);
}

static void add_text_option(struct capture *capture, uint16_t code, const char *text)
{
    add_option(capture, code, text, strlen(text));
}

static void write_block(struct capture *capture, uint32_t type)
{
    add_text_option(capture, OPTION_END, "");
    uint32_t size = sizeof(type) + sizeof(size) + capture->body.size + sizeof(size);
    const uint32_t header[] = {type, size};
    add_padded(capture, &size, sizeof(size));
    running_export_write(&capture->export, header, sizeof(header));
    running_export_write(&capture->export, capture->body.data, capture->body.size);
    capture->body.size = 0;
}

static void write_preamble(struct capture *capture)
{
    const struct {
        uint32_t magic;
        uint16_t major_version;
        uint16_t minor_version;
        int64_t length; /* -1 for unknown */
    } section = {BYTE_ORDER_MAGIC, 1, 0, -1};
    add_padded(capture, &section, sizeof(section));
    add_text_option(capture, OPTION_SECTION_APPLICATION, PROGRAM_VERSION);
    write_block(capture, BLOCK_SECTION);

    const struct {
        uint16_t link_type;
        uint16_t reserved;
        uint32_t snapshot_length; /* 0 for no limit */
    } interface = {.link_type = LINK_ETHERNET};
    const uint8_t resolution = NANOSECOND_DIGITS;
    add_padded(capture, &interface, sizeof(interface));
    add_text_option(capture, OPTION_INTERFACE_DESCRIPTION, "the guest's network card");
    add_option(capture, OPTION_INTERFACE_RESOLUTION, &resolution, sizeof(resolution));
    write_block(capture, BLOCK_INTERFACE);
}

static void write_packet(void *context, bool is_sent, const uint8_t *bytes, size_t size)
{
    struct capture *capture = context;
    struct frame frame = traffic_frame(capture->export.analysis.replay, is_sent, bytes, size);
    const struct {
        uint32_t interface;
        uint32_t time_high;
        uint32_t time_low;
        uint32_t captured_size;
        uint32_t original_size;
    } packet = {0, frame.time >> 32, (uint32_t)frame.time, size, size};
    const uint32_t flags = is_sent ? FLAG_OUTBOUND : FLAG_INBOUND;
    add_padded(capture, &packet, sizeof(packet));
    add_padded(capture, bytes, size);
    add_text_option(capture, OPTION_COMMENT, position_text(frame.position).text);
    add_option(capture, OPTION_PACKET_FLAGS, &flags, sizeof(flags));
    write_block(capture, BLOCK_ENHANCED_PACKET);
    capture->has_packets = true;
}

static struct error *export_pcap(const void *untyped, const char *recording)
{
    const struct pcap_settings *settings = untyped;
    struct capture capture = {0};
    struct analysis *analysis = &capture.export.analysis;
    struct error *error = running_export_open(&capture.export, recording, &settings->analysis,
                                              "pcap", settings->output);
    if (!error && capture.export.is_on_terminal) {
        error = error_new(ERROR_USAGE, "packets could control the terminal; write them to a file, "
                                       "or pipe them to 'tshark -r -'");
    }
    if (!error) {
        write_preamble(&capture);
        replay_watch_frames(analysis->replay, write_packet, &capture);
        error = analysis_run(analysis, "capturing");
    }
    if (!error && !capture.has_packets) {
        output_note("the capture is empty: nothing crossed a network card");
    }
    buffer_free(&capture.body);
    return running_export_finish(&capture.export, error);
}

const struct command export_pcap_command = {
    .name = "export pcap",
    .synopsis = "REC [OPTION]... -o FILE",
    .summary = "Write the network card's packets as pcapng",
    .description = "Each packet has its direction as a flag, and its position as a comment.\n",
    .reads_recording = true,
    .settings_size = sizeof(struct pcap_settings),
    .groups = {{destination_options, offsetof(struct pcap_settings, output)},
               {jobs_options, offsetof(struct pcap_settings, analysis.jobs)},
               ANALYSIS_GROUPS(span_options, struct pcap_settings)},
    .run = export_pcap,
};

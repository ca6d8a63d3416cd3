#include "recorder/frame_filter.h"

#include "base/cursor.h"

#include <net/ethernet.h>
#include <netinet/ip.h>

#define THIS_NETWORK 0

bool frame_is_for_host_loopback(const uint8_t *frame, size_t size)
{
    struct cursor cursor = cursor_over(frame, size);
    cursor_seek(&cursor, offsetof(struct ether_header, ether_type));
    uint16_t type = ntohs(cursor_u16(&cursor));
    cursor_seek(&cursor, ETHER_HDR_LEN + offsetof(struct iphdr, daddr));
    uint8_t network = cursor_u8(&cursor);
    return type == ETHERTYPE_IP && (network == IN_LOOPBACKNET || network == THIS_NETWORK);
}

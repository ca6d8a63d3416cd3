#include "analyzers/network/packet.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#define HEADER_WORD 4

/* These two work on the packet's payload, which shrinks as its headers are taken off. */
static bool take_header(struct packet *packet, void *header, size_t size)
{
    if (packet->size < size) {
        return false;
    }
    memcpy(header, packet->payload, size);
    packet->payload += size;
    packet->size -= size;
    return true;
}

static bool skip_options(struct packet *packet, size_t header_words, size_t taken)
{
    size_t size = header_words * HEADER_WORD;
    if (size < taken || size - taken > packet->size) {
        return false;
    }
    packet->payload += size - taken;
    packet->size -= size - taken;
    return true;
}

static struct in6_addr mapped(struct in_addr address)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(UINT16_MAX), address.s_addr}};
}

/* These two return the next protocol, or IPPROTO_NONE. Ethernet pads short frames. */
static int take_ipv4(struct packet *packet)
{
    struct ip header;
    size_t available = packet->size;
    if (!take_header(packet, &header, sizeof(header)) || ntohs(header.ip_off) & IP_OFFMASK ||
        ntohs(header.ip_len) < sizeof(header) || ntohs(header.ip_len) > available) {
        return IPPROTO_NONE;
    }
    packet->size = ntohs(header.ip_len) - sizeof(header);
    packet->source.address = mapped(header.ip_src);
    packet->destination.address = mapped(header.ip_dst);
    return skip_options(packet, header.ip_hl, sizeof(header)) ? header.ip_p : IPPROTO_NONE;
}

static int take_ipv6(struct packet *packet)
{
    struct ip6_hdr header;
    if (!take_header(packet, &header, sizeof(header)) || ntohs(header.ip6_plen) > packet->size) {
        return IPPROTO_NONE;
    }
    packet->size = ntohs(header.ip6_plen);
    packet->source.address = header.ip6_src;
    packet->destination.address = header.ip6_dst;
    if (header.ip6_nxt != IPPROTO_FRAGMENT) {
        return header.ip6_nxt;
    }
    struct ip6_frag fragment;
    bool is_first =
        take_header(packet, &fragment, sizeof(fragment)) && !(fragment.ip6f_offlg & IP6F_OFF_MASK);
    return is_first ? fragment.ip6f_nxt : IPPROTO_NONE;
}

static bool take_tcp(struct packet *packet)
{
    struct tcphdr header;
    /* The text in a reset reaches no program. */
    if (!take_header(packet, &header, sizeof(header)) || header.rst ||
        !skip_options(packet, header.doff, sizeof(header))) {
        return false;
    }
    packet->is_tcp = true;
    packet->is_syn = header.syn;
    packet->sequence = ntohl(header.seq);
    packet->source.port = ntohs(header.source);
    packet->destination.port = ntohs(header.dest);
    packet->whole_size = packet->size;
    return true;
}

static bool take_udp(struct packet *packet)
{
    struct udphdr header;
    if (!take_header(packet, &header, sizeof(header)) || ntohs(header.len) < sizeof(header)) {
        return false;
    }
    packet->source.port = ntohs(header.source);
    packet->destination.port = ntohs(header.dest);
    packet->whole_size = ntohs(header.len) - sizeof(header);
    packet->size = min_u64(packet->size, packet->whole_size);
    return true;
}

bool packet_parse(const uint8_t *frame, size_t size, struct packet *packet)
{
    *packet = (struct packet){.payload = frame, .size = size};
    struct ether_header header;
    if (!take_header(packet, &header, sizeof(header))) {
        return false;
    }
    int protocol = IPPROTO_NONE;
    if (ntohs(header.ether_type) == ETHERTYPE_IP) {
        protocol = take_ipv4(packet);
    } else if (ntohs(header.ether_type) == ETHERTYPE_IPV6) {
        protocol = take_ipv6(packet);
    }
    return protocol == IPPROTO_TCP ? take_tcp(packet) : protocol == IPPROTO_UDP && take_udp(packet);
}

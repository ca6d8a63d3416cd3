/*
 * A scenario sets up a medium, and runs a sender and a receiver, each in a process of its own.
 * The sender passes on the source file. What the receiver then has in `data` is stored.
 */
#pragma once

#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define SIZE 64
#define PAGE 4096
#define LARGE (256 * 1024)
#define ATTRIBUTE "user.loot"
#define CHECK(call) check((long)(call), #call)

enum order {
    SENDER_FIRST,   /* it has exited before the receiver starts */
    RECEIVER_FIRST, /* it is asleep in its call before the sender starts */
    OVERLAPPING,    /* the sender is asleep in its call while the receiver runs */
};

struct scenario {
    const char *name;
    void (*set_up)(void);
    void (*send)(void);
    void (*receive)(void);
    enum order order;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `prefix` is joined to the string after it. */
#define NAMED(prefix, medium, sender, receiver, order)                                  \
    {                                                                                   \
        prefix #medium "-" #sender "-" #receiver "-" #order, use_##medium, by_##sender, \
            to_##receiver, order                                                        \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
/* The source arrives in a scenario. In a control, it only just fails to. */
#define SCENARIO(...) NAMED("", __VA_ARGS__)
#define CONTROL(...) NAMED("control-", __VA_ARGS__)

/* Each ends with a zeroed entry. */
extern const struct scenario files_scenarios[];
extern const struct scenario failure_scenarios[];
extern const struct scenario memory_scenarios[];
extern const struct scenario ipc_scenarios[];
extern const struct scenario ring_scenarios[];
extern const struct scenario aio_scenarios[];
extern const struct scenario metadata_scenarios[];
extern const struct scenario inspection_scenarios[];
extern const struct scenario overlay_scenarios[];

extern const char *source_path;
extern char data[LARGE];
extern struct iovec vector; /* the first SIZE bytes of `data` */
extern int reading_end;
extern int writing_end;
extern char *region;
extern struct sockaddr_storage address;
extern socklen_t address_size;
extern pid_t peer; /* for whichever side starts second: the other */

/* Exits if the result is -1. */
long check(long result, const char *call);
int open_source(void);
void load(void);

char *map(int protection, int flags, int fd);
/* A buffer that has room for only half of SIZE before a page that faults. */
char *map_short_buffer(void);
void expect_failure(long result);
void wake_peer(void);
int take_descriptor(int descriptor);
void use_file(void);
void use_direct_file(void);
void use_pipe(void);
void use_pair(int type);
void use_unix_stream(void);
void use_unix_datagrams(void);
void use_address(int family, int type);
void use_udp(void);
void use_tcp_listener(void);
void use_tcp(void);
void use_nothing(void);
void by_write(void);
void by_sendfile(void);
void by_memory(void);
void by_shared_mapping(void);
void by_writing_first(void);
void by_fsetxattr(void);
void to_read(void);
void to_readlink(void);
void to_splice(void);
void to_memory(void);
void to_signal(void);
void to_name(void);
void to_mapping(void);

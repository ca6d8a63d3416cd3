#include "base/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define UNCONFINED "running without the sandbox"

/* An open() with none of these changes nothing. O_TMPFILE needs write access too. */
#define OPEN_CHANGES (O_ACCMODE | O_CREAT | O_TRUNC)

/* Allows `call` when the bits `mask` of one argument equal `value`; always, if the mask is zero. */
struct rule {
    int call;
    unsigned argument;
    uint64_t mask;
    uint64_t value;
};

#define ALLOW(name) ALLOW_BITS(name, 0, 0, 0)
#define ALLOW_IF(name, argument, value) ALLOW_BITS(name, argument, UINT32_MAX, value)
#define ALLOW_BITS(name, argument, mask, value) \
    {                                           \
        SCMP_SYS(name), argument, mask, value   \
    }

static const struct rule replay_rules[] = {
    ALLOW(brk),      /* malloc */
    ALLOW(mmap),     /* malloc, thread stacks, guest memory and the code cache */
    ALLOW(mremap),   /* realloc */
    ALLOW(munmap),   /* free */
    ALLOW(mprotect), /* guard pages, malloc's arenas, and making the code cache executable */
    ALLOW(madvise),  /* huge pages, and giving memory back */
    ALLOW(mlock),    /* keeping keys out of swap */
    ALLOW(munlock),  /* freeing them */
    ALLOW(sysinfo),  /* qsort asks how much memory there is */

    ALLOW(read),                    /* the console, and waking threads */
    ALLOW(pread64),                 /* the recording, and disks */
    ALLOW(write),                   /* results and diagnostics */
    ALLOW(writev),                  /* the C library's last words */
    ALLOW(pwrite64),                /* disks, and temporary files that stand in for them */
    ALLOW(lseek),                   /* stdio, and finding the holes in disks */
    ALLOW(fstat),                   /* stdio chooses its buffering, and sizes of files */
    ALLOW(newfstatat),              /* how glibc spells fstat */
    ALLOW(flock),                   /* whether a recording's writer is still there */
    ALLOW(close),                   /* clean-up */
    ALLOW(poll),                    /* waiting for descriptors */
    ALLOW(ppoll),                   /* the same, to the nanosecond */
    ALLOW_IF(ioctl, 1, TCGETS),     /* isatty */
    ALLOW_IF(ioctl, 1, TIOCGWINSZ), /* the width of the progress line */
    ALLOW_IF(ioctl, 1, TIOCGPGRP),  /* whether we are in the foreground */
    ALLOW(getpgrp),                 /* likewise */

    ALLOW_IF(ioctl, 1, KVM_RUN),                    /* the kvm engine, in a VM made beforehand */
    ALLOW_IF(ioctl, 1, KVM_GET_SREGS),              /* the address of a page fault there */
    ALLOW_IF(ioctl, 1, KVM_GET_XSAVE),              /* vector registers, for the direct engine */
    ALLOW_IF(ioctl, 1, KVM_SET_XSAVE),              /* likewise */
    ALLOW_IF(ioctl, 1, KVM_SET_DEBUGREGS),          /* its breakpoints on unsafe instructions */
    ALLOW_IF(ioctl, 1, KVM_SET_USER_MEMORY_REGION), /* dropping KVM's copies of its page tables */

    ALLOW_IF(ioctl, 1, PERF_EVENT_IOC_PERIOD),  /* the direct engine's counter, opened beforehand */
    ALLOW_IF(ioctl, 1, PERF_EVENT_IOC_ENABLE),  /* its overflow signal */
    ALLOW_IF(ioctl, 1, PERF_EVENT_IOC_DISABLE), /* likewise */

    ALLOW_BITS(clone, 0, CLONE_THREAD, CLONE_THREAD), /* threads, and never processes */
    ALLOW(set_robust_list),                           /* a new thread's start-up */
    ALLOW(rseq),                                      /* likewise */
    ALLOW(futex),                                     /* locks, and joining threads */
    ALLOW(sched_yield),                               /* spin locks in libraries */
    ALLOW(sched_getaffinity),                         /* malloc counts processors */
    ALLOW(exit),                                      /* a thread's end */
    ALLOW(exit_group),                                /* the program's end */

    ALLOW(rt_sigaction),    /* catching the faults of translated code, and clean-up on signals */
    ALLOW(rt_sigprocmask),  /* raise, and starting threads */
    ALLOW(rt_sigpending),   /* noticing Ctrl-C */
    ALLOW(rt_sigreturn),    /* leaving a handler */
    ALLOW(sigaltstack),     /* translated code does not run on the host's stack */
    ALLOW(restart_syscall), /* a wait that was stopped and continued */
    ALLOW(getpid),          /* raise and abort */
    ALLOW(gettid),          /* likewise */

    ALLOW(clock_gettime),   /* progress and guest time, on hosts where the vDSO cannot tell */
    ALLOW(gettimeofday),    /* likewise */
    ALLOW(clock_nanosleep), /* waiting */
    ALLOW(getrandom),       /* the guest's randomness, and seeds for hash tables */
};

static const struct rule debug_rules[] = {
    ALLOW(accept4), /* gdb attaches, and attaches again */
};

static const struct rule janitor_rules[] = {
    ALLOW(read),       /* the verdict */
    ALLOW(newfstatat), /* whether the file is still the same */
    ALLOW(unlinkat),   /* removing it */
    ALLOW(exit_group), /* the end */
    ALLOW(brk),        /* libseccomp frees its memory */
};

static const struct rule record_rules[] = {
    ALLOW(fdatasync),                     /* the log, and the guest's disk flushes */
    ALLOW(fsync),                         /* likewise */
    ALLOW(fstatfs),                       /* the space that is left */
    ALLOW(accept4),                       /* clients of the console and of the status */
    ALLOW_IF(getsockopt, 2, SO_PEERCRED), /* who they are */
    ALLOW(sendto),                        /* to them, systemd and qemu-nbd, all connected already */
    ALLOW(recvfrom),                      /* qemu-nbd's answers */
    ALLOW(shutdown),                      /* taking leave of it */
    ALLOW(fallocate),                     /* dropping old segments */
    ALLOW(ftruncate),                     /* giving back the room that was reserved for that */
    ALLOW(eventfd2),            /* the threads of a resumed guest start after its replay */
    ALLOW(signalfd4),           /* likewise */
    ALLOW(timerfd_create),      /* likewise */
    ALLOW(timerfd_settime),     /* ending a long run at the guest's next timer */
    ALLOW_IF(ioctl, 1, TCSETS), /* raw mode, and restoring the terminal */
};

static const struct rule network_rules[] = {
    ALLOW_IF(socket, 0, AF_INET),   /* the guest's connections; never Unix, packet or netlink */
    ALLOW_IF(socket, 0, AF_INET6),  /* likewise */
    ALLOW(connect),                 /* outgoing TCP */
    ALLOW(bind),                    /* UDP, and libslirp's helpers for FTP and the like */
    ALLOW(listen),                  /* those helpers */
    ALLOW(accept),                  /* forwarded ports */
    ALLOW(accept4),                 /* likewise */
    ALLOW(sendto),                  /* data */
    ALLOW(recvfrom),                /* data */
    ALLOW(recvmsg),                 /* ICMP errors for UDP */
    ALLOW(readv),                   /* data, into a ring buffer */
    ALLOW(shutdown),                /* half-closed connections */
    ALLOW(getsockname),             /* addresses to show the guest */
    ALLOW(getpeername),             /* likewise */
    ALLOW(getsockopt),              /* the result of a connect */
    ALLOW(setsockopt),              /* no delay, urgent data, time to live */
    ALLOW_IF(fcntl, 1, F_GETFL),    /* non-blocking sockets */
    ALLOW_IF(fcntl, 1, F_SETFL),    /* likewise */
    ALLOW_IF(fcntl, 1, F_GETFD),    /* close-on-exec */
    ALLOW_IF(fcntl, 1, F_SETFD),    /* likewise */
    ALLOW_IF(ioctl, 1, FIONREAD),   /* the size of a datagram */
    ALLOW_IF(ioctl, 1, SIOCATMARK), /* urgent data */
    ALLOW_BITS(openat, 2, OPEN_CHANGES, 0), /* libslirp rereads /etc/resolv.conf */
};

static const struct rule fetch_rules[] = {
    ALLOW(getdents64), /* listing a directory store */
    ALLOW(socketpair), /* libcurl wakes itself */
    ALLOW(pipe2),      /* likewise, in later versions */
    ALLOW(eventfd2),   /* likewise */
    ALLOW(sendmmsg),   /* DNS queries */
    ALLOW(uname),      /* the resolver's default domain */
    ALLOW(wait4),      /* how the child of `push --memory` has ended */
};

static const struct rule ship_rules[] = {
    ALLOW_BITS(openat, 2, O_CREAT | O_EXCL, O_CREAT | O_EXCL), /* a new object, never an old one */
    ALLOW(mkdir),                                              /* the store's directory */
    ALLOW(fsync),                                              /* making both durable */
    ALLOW(linkat),                                             /* giving the object its name */
    ALLOW_IF(renameat2, 4, RENAME_NOREPLACE),                  /* where there are no hard links */
    ALLOW(unlinkat),                                           /* its temporary name */
};

#ifdef __SANITIZE_ADDRESS__
/* Sanitizers read /proc and our symbols, and the leak check stops us with a tracer of its own. */
static const struct rule sanitizer_rules[] = {
    ALLOW_BITS(open, 1, OPEN_CHANGES, 0),
    ALLOW_BITS(openat, 2, OPEN_CHANGES, 0),
    ALLOW_BITS(clone, 0, CLONE_UNTRACED, CLONE_UNTRACED),
    ALLOW(getdents),
    ALLOW(getdents64),
    ALLOW(readlink),
    ALLOW(stat),
    ALLOW(pipe2),
    ALLOW(prlimit64),
    ALLOW(prctl),
    ALLOW(arch_prctl),
    ALLOW(getppid),
    ALLOW(ptrace),
    ALLOW(wait4),
};
#endif

/* Like libseccomp's own functions, these return a negated errno value. */
static int add_rules(scmp_filter_ctx filter, const struct rule *rules, size_t count)
{
    int result = 0;
    for (size_t i = 0; i < count && !result; i++) {
        const struct rule *rule = &rules[i];
        struct scmp_arg_cmp test = {rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value};
        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->call, rule->mask != 0, &test);
    }
    return result;
}

static int add_profile(scmp_filter_ctx filter, enum sandbox_profile profile)
{
    bool has_network = profile == SANDBOX_RECORD_NETWORK;
    bool has_stores = profile == SANDBOX_FETCH || profile == SANDBOX_SHIP;
    const struct rule signal_rules[] = {
        ALLOW_IF(tgkill, 0, getpid()), /* raise, abort, and interrupting our own threads */
    };
    const struct {
        bool applies;
        const struct rule *rules;
        size_t count;
    } lists[] = {
        {profile != SANDBOX_JANITOR, replay_rules, ARRAY_SIZE(replay_rules)},
        {true, signal_rules, ARRAY_SIZE(signal_rules)},
        {profile == SANDBOX_JANITOR, janitor_rules, ARRAY_SIZE(janitor_rules)},
        {profile == SANDBOX_DEBUG, debug_rules, ARRAY_SIZE(debug_rules)},
        {profile == SANDBOX_RECORD || has_network, record_rules, ARRAY_SIZE(record_rules)},
        {has_network || has_stores, network_rules, ARRAY_SIZE(network_rules)},
        {has_stores, fetch_rules, ARRAY_SIZE(fetch_rules)},
        {profile == SANDBOX_SHIP, ship_rules, ARRAY_SIZE(ship_rules)},
#ifdef __SANITIZE_ADDRESS__
        {true, sanitizer_rules, ARRAY_SIZE(sanitizer_rules)},
#endif
    };
    /* A filter cannot see the flags of clone3. This answer makes glibc fall back on clone. */
    int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    for (size_t i = 0; i < ARRAY_SIZE(lists) && !result; i++) {
        if (lists[i].applies) {
            result = add_rules(filter, lists[i].rules, lists[i].count);
        }
    }
    return result;
}

static int install(scmp_filter_ctx filter, enum sandbox_profile profile)
{
    int result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    if (!result) {
        result = seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    }
    if (!result) {
        /* The default for 32-bit system calls would end one thread, and leave the rest waiting. */
        result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    }
    if (!result) {
        result = add_profile(filter, profile);
    }
    return result ? result : seccomp_load(filter);
}

struct error *sandbox_enter(enum sandbox_profile profile)
{
    /* The C library would otherwise open the time zone's file when the first date is printed. */
    tzset();
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0) {
        return error_from_errno(errno, UNCONFINED ": cannot give up new privileges");
    }
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    if (!filter) {
        return error_new(ERROR_FAILED, UNCONFINED ": libseccomp cannot start");
    }
    int result = install(filter, profile);
    seccomp_release(filter);
    return result ? error_from_errno(-result, UNCONFINED ": this host takes no seccomp filter")
                  : NULL;
}

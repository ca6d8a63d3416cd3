#include "analyzers/linux/activity/rules.h"

#include <linux/fs.h>
#include <linux/loop.h>
#include <linux/mount.h>
#include <linux/net.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>

#define TERMINAL_IOCTL_TYPE 'T'

/* What the ipc call does, by the low half of its first argument. */
enum {
    IPC_MSGSND = 11,
    IPC_MSGRCV = 12,
    IPC_MSGGET = 13,
    IPC_MSGCTL = 14,
    IPC_SHMAT = 21,
    IPC_SHMDT = 22,
    IPC_SHMGET = 23,
    IPC_SHMCTL = 24,
};

static void after_mount(struct thread *thread, uint64_t result)
{
    (void)result;
    if (thread->syscall.arguments[3] & MS_MOVE) {
        names_after_mounts_moved(thread->activity);
    }
}

static void after_moving_mounts(struct thread *thread, uint64_t result)
{
    (void)result;
    names_after_mounts_moved(thread->activity);
}

#define TRANSFER(call, from, to)                                               \
    {                                                                          \
        .name = (call), .effect = EFFECT_TRANSFER, .descriptors = { from, to } \
    }
#define READS(call) TRANSFER(call, 0, NO_DESCRIPTOR)
#define WRITES(call) TRANSFER(call, NO_DESCRIPTOR, 0)
#define MESSAGES(call, from, to)                                              \
    {                                                                         \
        .name = (call), .effect = EFFECT_TRANSFER, .descriptors = {from, to}, \
        .count = COUNT_MESSAGES                                               \
    }
#define HOOKED(call, ...)                                                                         \
    {                                                                                             \
        .name = (call), .effect = EFFECT_TRANSFER, .descriptors = {NO_DESCRIPTOR, NO_DESCRIPTOR}, \
        __VA_ARGS__                                                                               \
    }
#define GETS_ATTRIBUTE(call) HOOKED(call, .subject = SUBJECT_ATTRIBUTE, .size_argument = 3)
#define SETS_ATTRIBUTE(call)                                                            \
    HOOKED(call, .subject = SUBJECT_ATTRIBUTE, .writes = true, .count = COUNT_ARGUMENT, \
           .size_argument = 3)
#define QUEUE(call, from, to, ...)                                            \
    {                                                                         \
        .name = (call), .effect = EFFECT_TRANSFER, .descriptors = {from, to}, \
        .subject = SUBJECT_QUEUE, __VA_ARGS__                                 \
    }
#define BOOKKEEPING(call, function)                                       \
    {                                                                     \
        .name = (call), .effect = EFFECT_BOOKKEEPING, .after = (function) \
    }
#define PROTECTS(call)                                                                \
    {                                                                                 \
        .name = (call), .effect = EFFECT_BOOKKEEPING, .after = memory_after_mprotect, \
        .fails_halfway = true                                                         \
    }

static const struct call_rule rules[] = {
    READS("read"),
    READS("readv"),
    READS("pread64"),
    READS("preadv"),
    READS("preadv2"),
    READS("recv"),
    READS("recvfrom"),
    READS("recvmsg"),
    WRITES("write"),
    WRITES("writev"),
    WRITES("pwrite64"),
    WRITES("pwritev"),
    WRITES("pwritev2"),
    WRITES("send"),
    WRITES("sendto"),
    WRITES("sendmsg"),
    MESSAGES("recvmmsg", 0, NO_DESCRIPTOR),
    MESSAGES("recvmmsg_time64", 0, NO_DESCRIPTOR),
    MESSAGES("sendmmsg", NO_DESCRIPTOR, 0),
    TRANSFER("sendfile", 1, 0),
    TRANSFER("sendfile64", 1, 0),
    TRANSFER("splice", 0, 2),
    TRANSFER("tee", 0, 1),
    TRANSFER("copy_file_range", 0, 2),
    GETS_ATTRIBUTE("getxattr"),
    GETS_ATTRIBUTE("lgetxattr"),
    GETS_ATTRIBUTE("fgetxattr"),
    SETS_ATTRIBUTE("setxattr"),
    SETS_ATTRIBUTE("lsetxattr"),
    SETS_ATTRIBUTE("fsetxattr"),
    HOOKED("process_vm_readv", .subject = SUBJECT_MEMORY),
    HOOKED("process_vm_writev", .subject = SUBJECT_MEMORY, .writes = true),
    HOOKED("ptrace", .subject = SUBJECT_MEMORY, .count = COUNT_UNKNOWN),
    /* Even an empty System V message has a type, which is eight bytes of the sender's choice. */
    HOOKED("msgsnd", .subject = SUBJECT_QUEUE, .count = COUNT_UNKNOWN),
    HOOKED("msgrcv", .subject = SUBJECT_QUEUE, .count = COUNT_UNKNOWN),
    QUEUE("mq_timedsend", NO_DESCRIPTOR, 0, .count = COUNT_ARGUMENT, .size_argument = 2),
    QUEUE("mq_timedsend_time64", NO_DESCRIPTOR, 0, .count = COUNT_ARGUMENT, .size_argument = 2),
    QUEUE("mq_timedreceive", 0, NO_DESCRIPTOR, .count = COUNT_RESULT),
    QUEUE("mq_timedreceive_time64", 0, NO_DESCRIPTOR, .count = COUNT_RESULT),
    {.name = "vmsplice", .effect = EFFECT_VMSPLICE},
    {.name = "socketcall", .effect = EFFECT_SOCKETCALL},
    {.name = "ipc", .effect = EFFECT_IPC},
    {.name = "ioctl", .effect = EFFECT_IOCTL},
    {.name = "execve", .effect = EFFECT_EXEC},
    {.name = "execveat", .effect = EFFECT_EXEC},
    BOOKKEEPING("io_uring_register", rings_after_register),
    BOOKKEEPING("munmap", memory_after_munmap),
    BOOKKEEPING("mremap", memory_after_mremap),
    PROTECTS("mprotect"),
    PROTECTS("pkey_mprotect"),
    BOOKKEEPING("shmdt", memory_after_shmdt),
    BOOKKEEPING("prctl", processes_after_prctl),
    BOOKKEEPING("mount", after_mount),
    BOOKKEEPING("move_mount", after_moving_mounts),
    BOOKKEEPING("pivot_root", after_moving_mounts),
};

/* Each name has a space on either side. */
static const char calls_without_effect[] =
    /* Descriptors, and waiting on them */
    " open openat openat2 creat open_by_handle_at name_to_handle_at close close_range dup dup2 "
    "dup3 fcntl fcntl64 flock lseek _llseek pipe pipe2 memfd_create memfd_secret pidfd_open "
    "pidfd_getfd eventfd eventfd2 signalfd signalfd4 timerfd_create timerfd_settime "
    "timerfd_settime64 timerfd_gettime timerfd_gettime64 inotify_init inotify_init1 "
    "inotify_add_watch inotify_rm_watch select _newselect pselect6 pselect6_time64 poll ppoll "
    "ppoll_time64 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 "
    /* Names and attributes of files */
    "access faccessat faccessat2 stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 "
    "statx statfs statfs64 fstatfs fstatfs64 statmount listmount getdents getdents64 readlink "
    "readlinkat getcwd chdir fchdir chroot mkdir mkdirat rmdir mknod mknodat link linkat unlink "
    "unlinkat rename renameat renameat2 chmod fchmod fchmodat fchmodat2 chown chown32 fchown "
    "fchown32 lchown lchown32 fchownat umask utime utimes futimesat utimensat utimensat_time64 "
    "symlink symlinkat listxattr llistxattr flistxattr removexattr lremovexattr "
    "fremovexattr truncate truncate64 ftruncate ftruncate64 fallocate sync syncfs fsync fdatasync "
    "sync_file_range readahead fadvise64 fadvise64_64 cachestat umount umount2 "
    /* Setting up sockets */
    "socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername "
    "getsockopt setsockopt "
    /* Setting up message queues */
    "msgget msgctl mq_open mq_unlink mq_getsetattr "
    /* Memory */
    "brk mmap mmap2 shmget shmat shmctl remap_file_pages msync madvise mincore mlock mlock2 "
    "mlockall munlock munlockall mseal mbind get_mempolicy set_mempolicy membarrier "
    "map_shadow_stack pkey_alloc pkey_free "
    /* Processes and threads */
    "fork vfork clone clone3 exit exit_group wait4 waitid waitpid unshare setns getpid getppid "
    "gettid getpgid getpgrp setpgid getsid setsid arch_prctl personality seccomp "
    "set_tid_address set_thread_area get_thread_area modify_ldt set_robust_list get_robust_list "
    "rseq futex futex_time64 futex_wait futex_waitv futex_wake futex_requeue getrlimit ugetrlimit "
    "setrlimit prlimit64 getrusage times nice getpriority setpriority ioprio_get ioprio_set "
    "getcpu sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam "
    "sched_getscheduler sched_setscheduler sched_getattr sched_setattr sched_get_priority_max "
    "sched_get_priority_min sched_rr_get_interval "
    /* Credentials */
    "getuid getuid32 geteuid geteuid32 getgid getgid32 getegid getegid32 getresuid getresuid32 "
    "getresgid getresgid32 getgroups getgroups32 setuid setuid32 setgid setgid32 setreuid "
    "setreuid32 setregid setregid32 setresuid setresuid32 setresgid setresgid32 setfsuid "
    "setfsuid32 setfsgid setfsgid32 setgroups setgroups32 capget capset "
    /* Signals that carry no value */
    "kill tkill tgkill signal sigaction rt_sigaction sigprocmask rt_sigprocmask rt_sigpending "
    "sigreturn rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_sigtimedwait_time64 sigaltstack "
    "pause restart_syscall "
    /* Time and the machine */
    "time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 nanosleep "
    "clock_nanosleep clock_nanosleep_time64 alarm getitimer setitimer timer_create timer_delete "
    "timer_settime timer_settime64 timer_gettime timer_gettime64 timer_getoverrun uname sysinfo "
    "getrandom reboot ";

static bool is_listed(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (const char *found = strstr(list, name); found; found = strstr(found + 1, name)) {
        if (found[-1] == ' ' && found[length] == ' ') {
            return true;
        }
    }
    return false;
}

const struct call_rule *rule_find(const char *name)
{
    static const struct call_rule no_effect = {.effect = EFFECT_NONE};
    static const struct call_rule unknown = {.effect = EFFECT_UNKNOWN};
    for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
        if (strcmp(rules[i].name, name) == 0) {
            return &rules[i];
        }
    }
    return is_listed(calls_without_effect, name) ? &no_effect : &unknown;
}

const struct call_rule *rule_for_socketcall(uint64_t number)
{
    static const char *const transfers[] = {
        [SYS_SEND] = "send",         [SYS_RECV] = "recv",         [SYS_SENDTO] = "sendto",
        [SYS_RECVFROM] = "recvfrom", [SYS_SENDMSG] = "sendmsg",   [SYS_RECVMSG] = "recvmsg",
        [SYS_RECVMMSG] = "recvmmsg", [SYS_SENDMMSG] = "sendmmsg",
    };
    /* All the others set sockets up. */
    bool is_transfer = number < ARRAY_SIZE(transfers) && transfers[number];
    return rule_find(is_transfer ? transfers[number] : "socket");
}

const struct call_rule *rule_for_ipc(uint64_t number)
{
    static const char *const calls[] = {
        [IPC_MSGSND] = "msgsnd", [IPC_MSGRCV] = "msgrcv", [IPC_MSGGET] = "msgget",
        [IPC_MSGCTL] = "msgctl", [IPC_SHMAT] = "shmat",   [IPC_SHMDT] = "shmdt",
        [IPC_SHMGET] = "shmget", [IPC_SHMCTL] = "shmctl",
    };
    number &= UINT16_MAX;
    return rule_find(number < ARRAY_SIZE(calls) && calls[number] ? calls[number] : "semop");
}

const struct call_rule *rule_for_ioctl(uint32_t request)
{
    static const struct call_rule unknown = {.effect = EFFECT_UNKNOWN};
    static const struct call_rule reflink = {.effect = EFFECT_REFLINK};
    static const struct call_rule loop_setup = BOOKKEEPING("ioctl", disks_after_loop_setup);
    switch (request) {
    case TIOCSTI:
    case TIOCLINUX:
        return &unknown;
    case FICLONE:
    case FICLONERANGE:
        return &reflink;
    case LOOP_SET_FD:
    case LOOP_CHANGE_FD:
    case LOOP_CONFIGURE:
        return &loop_setup;
    case SIOCGIFCONF:
    case SIOCGIFINDEX:
    case SIOCGIFNAME:
    case SIOCGIFFLAGS:
    case SIOCGIFADDR:
        return NULL;
    default:
        return _IOC_TYPE(request) == TERMINAL_IOCTL_TYPE || _IOC_DIR(request) == _IOC_READ
                   ? NULL
                   : &unknown;
    }
}

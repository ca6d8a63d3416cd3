#include "cli/ship.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/privileges.h"
#include "base/unix_socket.h"
#include "cli/keyring.h"
#include "cli/output.h"
#include "stores/ship.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_INTERVAL (5 * NS_PER_SECOND)
#define CHECK_INTERVAL (NS_PER_SECOND / 4)
/* A shorter wait at the end gets no notice, and cannot be interrupted. */
#define QUIET_WAIT (2 * NS_PER_SECOND)
#define MESSAGE_SIZE 1024
#define SPOOL_NAME "the recording"

/* Memory that both processes share. All but the first field are the shipper's to write. */
struct board {
    atomic_bool is_abandoned;
    _Atomic uint64_t shipped;
    _Atomic uint64_t waiting_since;
    atomic_uint failing_stores;
    atomic_bool has_succeeded;
    atomic_bool is_usage_wrong;
    char failure[MESSAGE_SIZE];
};

/*
 * On the socket, the shipper sends a byte when it is ready, and gets the recording's descriptor.
 * The recorder's end closes when the recording has ended, and the shipper's when it exits.
 */
struct shipper {
    struct shipping shipping;
    struct board *board;
    int socket;
    int fd; /* of the recording, or -1 */
    const char *path;
    atomic_bool has_warned;
};

static bool is_readable(int socket, uint64_t timeout)
{
    struct timespec limit = clock_timespec(timeout);
    return ppoll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, &limit, NULL) > 0;
}

static bool await_end(void *context, uint64_t timeout)
{
    const struct board *board = context;
    bool has_ended = is_readable(STDIN_FILENO, timeout);
    if (board->is_abandoned) {
        _exit(EXIT_SUCCESS);
    }
    return has_ended;
}

static void report(void *context, const struct ship_progress *progress)
{
    struct board *board = context;
    board->shipped = progress->shipped;
    board->waiting_since = progress->waiting_since;
    board->failing_stores = progress->failing_stores;
}

static struct error *ship(const struct ship_options *options, struct board *board)
{
    struct store_set stores = {0};
    struct ship_settings settings = {.interval = options->interval ?: DEFAULT_INTERVAL,
                                     .timeout = placement_timeout(&options->placement),
                                     .await_end = await_end,
                                     .report = report,
                                     .context = board};
    struct error *error = placement_open_to_add(&options->placement, &stores, &settings.placement);
    if (!error) {
        error = privileges_drop();
    }
    if (error) {
        return error;
    }
    /* On a host without a sandbox the recorder meets the same failure, and reports it. */
    error_free(sandbox_enter(store_set_adding_profile(&stores)));
    int fd = write(STDIN_FILENO, "", 1) == 1 ? unix_socket_receive_descriptor(STDIN_FILENO) : -1;
    return fd < 0 ? error_new(ERROR_FAILED, "the shipper was given no recording")
                  : ship_file(fd, SPOOL_NAME, &settings);
}

_Noreturn static void become_shipper(int socket, const struct ship_options *options,
                                     struct board *board)
{
    keyring_forget();
    /* Ctrl-C reaches the whole process group, and is when the last bytes need shipping. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    dup2(socket, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    closefrom(STDERR_FILENO + 1);
    struct error *error = ship(options, board);
    if (error) {
        snprintf(board->failure, sizeof(board->failure), "%s", error->message);
        board->is_usage_wrong = error->kind == ERROR_USAGE;
    }
    board->has_succeeded = !error;
    /* A thread that is stuck on a mount may keep the socket open beyond the exit. */
    shutdown(STDIN_FILENO, SHUT_RDWR);
    _exit(EXIT_SUCCESS);
}

static struct error *failure_of(const struct board *board)
{
    return board->failure[0] ? error_new(board->is_usage_wrong ? ERROR_USAGE : ERROR_FAILED, "%.*s",
                                         MESSAGE_SIZE, board->failure)
                             : error_new(ERROR_FAILED, "the process that ships it has died");
}

static struct error *begin(struct shipping *shipping, const char *path)
{
    struct shipper *shipper = (struct shipper *)shipping;
    shipper->path = path;
    uint64_t size;
    struct error *error = file_open(path, path, O_RDONLY, &shipper->fd, &size);
    return error_wrap(error ?: unix_socket_send_descriptor(shipper->socket, shipper->fd), "--ship");
}

static void abandon(struct shipping *shipping)
{
    ((struct shipper *)shipping)->board->is_abandoned = true;
}

static struct shipping_lag lag(struct shipping *shipping)
{
    struct shipper *shipper = (struct shipper *)shipping;
    const struct board *board = shipper->board;
    uint64_t since = board->waiting_since;
    struct shipping_lag found = {"working", board->shipped, since ? clock_monotonic() - since : 0,
                                 board->failing_stores};
    found.state = found.failing_stores ? "retrying" : found.state;
    if (is_readable(shipper->socket, 0)) {
        found.state = "stopped";
        if (!atomic_exchange(&shipper->has_warned, true)) {
            struct error *failure = failure_of(board);
            output_note("warning: %s is no longer shipped, and --keep spares what is not: %s",
                        shipper->path, failure->message);
            error_free(failure);
        }
    }
    return found;
}

static struct error *fork_shipper(const struct ship_options *options, struct shipper *shipper)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) {
        return error_from_errno(errno, "cannot make a socket");
    }
    /* Nobody can wait for it from inside the sandbox. */
    signal(SIGCHLD, SIG_IGN);
    pid_t child = fork();
    if (child == 0) {
        become_shipper(sockets[1], options, shipper->board);
    }
    int failure = errno;
    close(sockets[1]);
    shipper->socket = sockets[0];
    if (child < 0) {
        return error_from_errno(failure, "cannot start a process");
    }
    char ready;
    return TEMP_FAILURE_RETRY(read(shipper->socket, &ready, 1)) == 1 ? NULL
                                                                     : failure_of(shipper->board);
}

struct error *ship_start(const struct ship_options *options, struct shipping **shipping)
{
    *shipping = NULL;
    if (!options->placement.urls.count) {
        return options->placement.copies || options->placement.timeout || options->interval
                   ? error_new(ERROR_USAGE, "--copies, --ship-every and --ship-timeout need --ship")
                   : NULL;
    }
    struct board *board =
        mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) {
        return error_from_errno(errno, "--ship: cannot map memory");
    }
    struct shipper created = {{begin, abandon, lag}, board, .socket = -1, .fd = -1};
    struct shipper *shipper = alloc_copy(&created, sizeof(created));
    *shipping = &shipper->shipping;
    return error_wrap(fork_shipper(options, shipper), "--ship");
}

/* The recorder leaves these signals blocked. */
static bool is_interrupted(void)
{
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM);
}

static struct error *await_shipper(const struct shipper *shipper, uint64_t size)
{
    const struct board *board = shipper->board;
    shutdown(shipper->socket, SHUT_WR);
    if (!is_readable(shipper->socket, QUIET_WAIT)) {
        output_note("waiting for the last %" PRIu64 " bytes of %s to be shipped",
                    size - min_u64(size, board->shipped), shipper->path);
    }
    while (!is_readable(shipper->socket, CHECK_INTERVAL)) {
        if (is_interrupted()) {
            return error_new(ERROR_FAILED, "interrupted");
        }
    }
    return board->has_succeeded ? NULL : failure_of(board);
}

struct error *ship_finish(struct shipping *shipping, struct error *error)
{
    struct shipper *shipper = (struct shipper *)shipping;
    if (!shipper) {
        return error;
    }
    struct stat file;
    if (shipper->board->is_abandoned || fstat(shipper->fd, &file) != 0) {
        abandon(shipping);
    } else {
        struct error *failure =
            error_wrap(await_shipper(shipper, file.st_size),
                       "%s is not all shipped, and 'recount push' would carry on", shipper->path);
        if (error && failure) {
            output_note("%s", failure->message);
        }
        error = error_first(error, failure);
    }
    close(shipper->fd);
    close(shipper->socket);
    munmap(shipper->board, sizeof(*shipper->board));
    free(shipper);
    return error;
}

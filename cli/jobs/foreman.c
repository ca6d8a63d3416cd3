#include "cli/jobs/foreman.h"

#include "base/alloc.h"
#include "base/file.h"
#include "cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SEND_SIZE (64 * KIB)

struct slot {
    enum {
        SLOT_FREE,
        SLOT_WRITING,
        SLOT_FULL
    } state;
    int fd; /* or -1 */
    uint64_t segment;
    uint64_t size;
};

struct job {
    pid_t scout; /* or 0 */
    int line;    /* to that scout, or -1 */
    struct slot slots[POST_FILE_COUNT];
};

enum {
    POLL_SIGNALS,
    POLL_ORDERS,
    POLL_PARTS,
    POLL_FIRST_LINE
};

struct foreman {
    int orders;
    int parts;
    int signals;
    sigset_t original_mask;
    struct job *jobs;
    struct job *jobs_end;
    bool uses_all_jobs;
    struct pollfd *events;

    /* Those from `sending` up to `unbegun.first` are in slots. */
    struct segment_range unbegun;
    uint64_t sending;
    uint64_t sent_bytes; /* with the size that comes first */
};

static struct slot *find_slot(struct job *job, unsigned state)
{
    for (struct slot *slot = job->slots; slot < job->slots + POST_FILE_COUNT; slot++) {
        if (slot->state == state) {
            return slot;
        }
    }
    return NULL;
}

static _Noreturn void quit(const struct foreman *foreman)
{
    for (const struct job *job = foreman->jobs; job < foreman->jobs_end; job++) {
        if (job->scout) {
            kill(job->scout, SIGKILL);
            waitpid(job->scout, NULL, 0);
        }
    }
    _exit(EXIT_SUCCESS);
}

static void leave_to_scout(const struct foreman *foreman, const struct job *own, struct post *post)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const struct job *job = foreman->jobs; job < foreman->jobs_end; job++) {
        close(job->line);
        for (size_t i = 0; i < POST_FILE_COUNT; i++) {
            if (job == own) {
                post->files[i] = job->slots[i].fd;
            } else {
                close(job->slots[i].fd);
            }
        }
    }
    close(foreman->orders);
    close(foreman->parts);
    close(foreman->signals);
    free(foreman->jobs);
    free(foreman->events);
    sigprocmask(SIG_SETMASK, &foreman->original_mask, NULL);
}

/* Sets `job->scout` as fork() would. The files come first, since its sandbox takes none later. */
static struct error *fork_scout(struct job *job, struct post *post)
{
    for (size_t i = 0; i < POST_FILE_COUNT; i++) {
        struct error *error =
            job->slots[i].fd < 0 ? file_create_temporary(&job->slots[i].fd) : NULL;
        if (error) {
            return error;
        }
    }
    int line[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, line) != 0) {
        return error_from_errno(errno, "cannot start a job");
    }
    pid_t scout = fork();
    if (scout < 0) {
        struct error *error = error_from_errno(errno, "cannot start a job");
        close(line[0]);
        close(line[1]);
        return error;
    }
    job->scout = scout;
    job->line = line[0];
    post->line = line[1];
    if (scout) {
        close(line[1]);
    }
    return NULL;
}

/* An empty part tells of a failure. */
static void end_task(struct job *job, bool is_done)
{
    struct slot *slot = find_slot(job, SLOT_WRITING);
    struct stat file;
    if (slot) {
        slot->state = SLOT_FULL;
        slot->size = is_done && fstat(slot->fd, &file) == 0 ? file.st_size : 0;
    }
}

/* Returns true in a new scout. */
static bool begin_task(struct foreman *foreman, struct job *job, struct post *post)
{
    struct slot *slot = find_slot(job, SLOT_FREE);
    slot->state = SLOT_WRITING;
    slot->segment = foreman->unbegun.first++;
    *post = (struct post){.task = {slot->segment, slot - job->slots}};
    if (job->scout) {
        /* If it has died, a signal will say so. */
        send(job->line, &post->task, sizeof(post->task), MSG_NOSIGNAL);
        return false;
    }
    struct error *error = fork_scout(job, post);
    if (error) {
        output_note("%s", error->message);
        error_free(error);
        end_task(job, false);
        return false;
    }
    if (!job->scout) {
        leave_to_scout(foreman, job, post);
        return true;
    }
    return false;
}

static void hang_up(struct job *job)
{
    close(job->line);
    job->line = -1;
}

static void hear_scout(struct job *job)
{
    if (read(job->line, &(char){0}, 1) == 1) {
        end_task(job, true);
    } else {
        hang_up(job);
    }
}

/* A scout that comes to the recording's end, or to a fault in it, finishes its part and exits. */
static void collect_scouts(struct foreman *foreman)
{
    struct signalfd_siginfo signal;
    if (read(foreman->signals, &signal, sizeof(signal)) < 0 || signal.ssi_signo != SIGCHLD) {
        quit(foreman);
    }
    for (struct job *job = foreman->jobs; job < foreman->jobs_end; job++) {
        int status;
        if (job->scout && waitpid(job->scout, &status, WNOHANG) > 0) {
            job->scout = 0;
            hang_up(job);
            end_task(job, status == 0);
        }
    }
}

static void take_order(struct foreman *foreman)
{
    struct segment_range range;
    if (read(foreman->orders, &range, sizeof(range)) != sizeof(range) || range.end < range.first) {
        quit(foreman);
    }
    if (range.first == range.end) {
        foreman->uses_all_jobs = true;
    } else if (foreman->unbegun.end == 0) {
        foreman->unbegun = range;
        foreman->sending = range.first;
    }
}

static void send_some(struct foreman *foreman, struct slot *slot)
{
    ssize_t count;
    if (foreman->sent_bytes == 0) {
        count = write(foreman->parts, &slot->size, sizeof(slot->size));
    } else {
        uint8_t bytes[SEND_SIZE];
        off_t offset = (off_t)(foreman->sent_bytes - sizeof(slot->size));
        count = pread(slot->fd, bytes, min_u64(sizeof(bytes), slot->size - offset), offset);
        count = count > 0 ? write(foreman->parts, bytes, count) : count;
    }
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        quit(foreman);
    }
    foreman->sent_bytes += count > 0 ? count : 0;
    if (foreman->sent_bytes == sizeof(slot->size) + slot->size) {
        if (slot->fd >= 0 && ftruncate(slot->fd, 0) != 0) {
            quit(foreman);
        }
        slot->state = SLOT_FREE;
        foreman->sending++;
        foreman->sent_bytes = 0;
    }
}

static struct slot *find_slot_to_send(const struct foreman *foreman)
{
    for (struct job *job = foreman->jobs; job < foreman->jobs_end; job++) {
        for (struct slot *slot = job->slots; slot < job->slots + POST_FILE_COUNT; slot++) {
            if (slot->state == SLOT_FULL && slot->segment == foreman->sending) {
                return slot;
            }
        }
    }
    return NULL;
}

static void attend(struct foreman *foreman)
{
    struct slot *ready = find_slot_to_send(foreman);
    struct pollfd *events = foreman->events;
    events[POLL_SIGNALS] = (struct pollfd){foreman->signals, .events = POLLIN};
    events[POLL_ORDERS] = (struct pollfd){foreman->orders, .events = POLLIN};
    events[POLL_PARTS] = (struct pollfd){ready ? foreman->parts : -1, .events = POLLOUT};
    size_t job_count = foreman->jobs_end - foreman->jobs;
    for (size_t i = 0; i < job_count; i++) {
        events[POLL_FIRST_LINE + i] = (struct pollfd){foreman->jobs[i].line, .events = POLLIN};
    }
    if (TEMP_FAILURE_RETRY(poll(events, POLL_FIRST_LINE + job_count, -1)) < 0) {
        quit(foreman);
    }
    for (size_t i = 0; i < job_count; i++) {
        if (events[POLL_FIRST_LINE + i].revents) {
            hear_scout(&foreman->jobs[i]);
        }
    }
    if (events[POLL_SIGNALS].revents) {
        collect_scouts(foreman);
    }
    if (events[POLL_ORDERS].revents) {
        take_order(foreman);
    }
    if (ready && events[POLL_PARTS].revents) {
        send_some(foreman, ready);
    }
}

/* NULL unless there are both a task and a job for it. */
static struct job *find_idle_job(const struct foreman *foreman)
{
    const struct job *end = foreman->jobs_end - !foreman->uses_all_jobs;
    for (struct job *job = foreman->jobs; job < end; job++) {
        if (!find_slot(job, SLOT_WRITING) && find_slot(job, SLOT_FREE)) {
            return foreman->unbegun.first < foreman->unbegun.end ? job : NULL;
        }
    }
    return NULL;
}

static void catch_signals(struct foreman *foreman)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGPIPE);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &foreman->original_mask);
    foreman->signals = signalfd(-1, &signals, SFD_CLOEXEC);
}

struct post foreman_serve(uint32_t jobs, int orders, int parts)
{
    struct foreman foreman = {
        .orders = orders,
        .parts = parts,
        .jobs = alloc_resize(NULL, jobs, sizeof(struct job)),
        .events = alloc_resize(NULL, POLL_FIRST_LINE + jobs, sizeof(struct pollfd)),
    };
    foreman.jobs_end = foreman.jobs + jobs;
    for (struct job *job = foreman.jobs; job < foreman.jobs_end; job++) {
        *job = (struct job){.line = -1, .slots = {[0 ... POST_FILE_COUNT - 1] = {.fd = -1}}};
    }
    catch_signals(&foreman);
    if (foreman.signals < 0 || fcntl(parts, F_SETFL, O_NONBLOCK) != 0) {
        quit(&foreman);
    }
    for (;;) {
        struct job *job = find_idle_job(&foreman);
        struct post post;
        if (!job) {
            attend(&foreman);
        } else if (begin_task(&foreman, job, &post)) {
            return post;
        }
    }
}

#include "cli/export/memory_process.h"

#include "cli/confine.h"
#include "cli/export/memory_sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct report {
    uint8_t is_whole;
    uint8_t error_kind; /* or 0 */
    char message[PIPE_BUF - 2];
};

_Static_assert(sizeof(struct report) <= PIPE_BUF, "a pipe delivers it in one piece");

/*
 * A child that stopped in its own time would erase its progress line after the shell's next prompt.
 */
static void end_with(pid_t parent)
{
    confine_privileges();
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L);
    if (getppid() != parent) {
        _exit(EXIT_FAILURE);
    }
}

static struct error *make_image(const struct memory_order *order, int fd, pid_t parent,
                                bool *is_whole)
{
    struct analysis analysis;
    struct chunk_writer *file = NULL;
    struct error *error =
        analysis_open(&analysis, order->recording, order->analysis, ANALYSIS_SEEKS);
    error = error ? error : chunk_writer_adopt(fd, MEMORY_PROCESS_FILE_NAME " in $TMPDIR", &file);
    error = error ? error : chunk_writer_seal(file, order->recipients);
    if (!error) {
        end_with(parent);
        analysis_confine();
        error = memory_sealed_write(&analysis, order->image, file);
    }
    chunk_writer_close(file);
    *is_whole = !error;
    return analysis_finish(&analysis, error);
}

_Noreturn static void become_child(const struct memory_order *order, int fd, int pipe, pid_t parent)
{
    bool is_whole;
    struct error *error = make_image(order, fd, parent, &is_whole);
    struct report report = {.is_whole = is_whole};
    if (error) {
        report.error_kind = error->kind;
        snprintf(report.message, sizeof(report.message), "%s", error->message);
    }
    _exit(write(pipe, &report, sizeof(report)) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

struct error *memory_process_start(const struct memory_order *order, struct memory_process *process)
{
    *process = (struct memory_process){.file = -1, .report = -1};
    struct error *error = file_create_temporary(&process->file);
    if (error) {
        return error;
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return error_from_errno(errno, "cannot make a pipe");
    }
    process->report = ends[0];
    /* If this was inherited as ignored, the child would leave no status. */
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    process->child = fork();
    if (process->child == 0) {
        close(ends[0]);
        become_child(order, process->file, ends[1], parent);
    }
    error = process->child < 0 ? error_from_errno(errno, "cannot start a process") : NULL;
    close(ends[1]);
    return error;
}

/* A replay that cannot fetch the guest's memory gives the cause itself, and exits at once. */
static struct error *explain_silence(int status)
{
    if (WIFSIGNALED(status)) {
        return error_new(ERROR_FAILED, "the process that makes the image has died: %s",
                         strsignal(WTERMSIG(status)));
    }
    return error_new(WEXITSTATUS(status) == ERROR_DAMAGED ? ERROR_DAMAGED : ERROR_FAILED,
                     "the image could not be made, so nothing was sent");
}

struct error *memory_process_wait(const struct memory_process *process, bool *is_whole)
{
    struct report report;
    ssize_t size = TEMP_FAILURE_RETRY(read(process->report, &report, sizeof(report)));
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(process->child, &status, 0));
    *is_whole = false;
    if (size != sizeof(report) || report.error_kind > ERROR_DAMAGED ||
        !(report.is_whole || report.error_kind)) {
        return explain_silence(status);
    }
    *is_whole = report.is_whole;
    return report.error_kind
               ? error_new(report.error_kind, "%.*s", (int)sizeof(report.message), report.message)
               : NULL;
}

void memory_process_close(const struct memory_process *process)
{
    close(process->file);
    close(process->report);
}

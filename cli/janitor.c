#include "cli/janitor.h"

#include "base/alloc.h"
#include "base/privileges.h"
#include "base/sandbox.h"
#include "cli/keyring.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum verdict {
    VERDICT_REMOVE,
    VERDICT_KEEP,
};

static bool is_same_file(int directory, const char *name, const struct stat *file)
{
    struct stat now;
    return fstatat(directory, name, &now, AT_SYMLINK_NOFOLLOW) == 0 && now.st_dev == file->st_dev &&
           now.st_ino == file->st_ino;
}

/* Keeps only the socket, as stdin, and what it takes to remove a file from the directory. */
static int settle_in(int socket, const char *path)
{
    dup2(socket, STDIN_FILENO);
    closefrom(STDIN_FILENO + 1);
    char *copy = alloc_string(path);
    int directory = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    struct stat status;
    bool is_known = fstat(directory, &status) == 0;
    struct error *error = is_known ? privileges_drop_to_owner(&status) : privileges_drop();
    /* The parent meets the same failures, and reports them. */
    error_free(error_first(error, sandbox_enter(SANDBOX_JANITOR)));
    return directory;
}

static __attribute__((noreturn)) void watch(int socket, const char *path, const struct stat *file)
{
    keyring_forget();
    /* Ctrl-C reaches the whole process group. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int directory = settle_in(socket, path);
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;

    uint8_t verdict = VERDICT_REMOVE;
    bool keeps = read(STDIN_FILENO, &verdict, 1) == 1 && verdict == VERDICT_KEEP;
    if (!keeps && is_same_file(directory, name, file)) {
        unlinkat(directory, name, 0);
    }
    _exit(EXIT_SUCCESS);
}

static struct error *give_up(const char *path, int number)
{
    unlink(path);
    return error_from_errno(number, "cannot start a process to look after %s", path);
}

struct error *janitor_start(struct janitor *janitor, const char *path)
{
    struct stat file;
    int sockets[2];
    if (lstat(path, &file) != 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets)) {
        return give_up(path, errno);
    }
    /* Nobody can wait for the janitor from inside the sandbox, or die of its absence. */
    signal(SIGCHLD, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    pid_t child = fork();
    if (child == 0) {
        watch(sockets[1], path, &file);
    }
    int failure = errno;
    close(sockets[1]);
    if (child < 0) {
        close(sockets[0]);
        return give_up(path, failure);
    }
    *janitor = (struct janitor){.is_watching = true, .socket = sockets[0]};
    return NULL;
}

void janitor_finish(struct janitor *janitor, bool keep_file)
{
    if (!janitor->is_watching) {
        return;
    }
    uint8_t verdict = keep_file ? VERDICT_KEEP : VERDICT_REMOVE;
    if (write(janitor->socket, &verdict, 1) == 1) {
        /* It sends nothing, so this ends when it does. */
        while (read(janitor->socket, &verdict, 1) < 0 && errno == EINTR) {
        }
    }
    close(janitor->socket);
    janitor->is_watching = false;
}

/*
 * A toy service with a deliberate flaw, which only the demo's guest runs. A request is one line:
 *
 *   NOTE NAME SIZE      keeps the SIZE bytes that follow as /srv/notes/NAME
 *   ALIAS NAME TARGET   makes NAME stand for the file TARGET
 *   RUN NAME            runs what NAME stands for, if that is one of the scripts in /srv/tasks
 *   STOP                ends the service
 *
 * The flaw is in run_task(), which looks the alias up twice.
 */
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PORT 7000
#define BACKLOG 16
#define MAX_LINE 256
#define MAX_NOTE 4096
#define TASKS "/srv/tasks/"

static bool keep_note(const char *name, size_t size)
{
    char text[MAX_NOTE];
    char path[PATH_MAX];
    if (size > sizeof text || fread(text, 1, size, stdin) != size) {
        return false;
    }
    snprintf(path, sizeof path, "/srv/notes/%s", name);
    FILE *note = fopen(path, "w");
    if (!note) {
        return false;
    }
    fwrite(text, 1, size, note);
    return fclose(note) == 0;
}

static bool set_alias(const char *alias, const char *target)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "/srv/aliases/.%d", getpid());
    return symlink(target, draft) == 0 && rename(draft, alias) == 0;
}

static void audit(const char *task)
{
    int log = open("/var/log/taskd.log", O_WRONLY | O_CREAT | O_APPEND | O_SYNC, 0600);
    dprintf(log, "running %s\n", task);
    close(log);
}

/* Returns only if the task is refused. */
static void run_task(const char *alias)
{
    char task[PATH_MAX];
    if (!realpath(alias, task) || strncmp(task, TASKS, strlen(TASKS)) != 0) {
        return;
    }
    /* While this waits for the disk, another connection can point the alias elsewhere. */
    audit(task);
    if (dup2(open(alias, O_RDONLY), STDIN_FILENO) >= 0) {
        execl("/bin/sh", "sh", NULL);
    }
}

static bool handle_request(char *line)
{
    const char *verb = strtok(line, " \n");
    const char *name = strtok(NULL, " \n");
    const char *argument = strtok(NULL, " \n");
    if (verb && strcmp(verb, "STOP") == 0) {
        return kill(getppid(), SIGTERM) == 0;
    }
    if (!verb || !name || strpbrk(name, "/.")) {
        return false;
    }
    char alias[PATH_MAX];
    snprintf(alias, sizeof alias, "/srv/aliases/%s", name);
    if (strcmp(verb, "NOTE") == 0 && argument) {
        return keep_note(name, strtoul(argument, NULL, 10));
    }
    if (strcmp(verb, "ALIAS") == 0 && argument) {
        return set_alias(alias, argument);
    }
    if (strcmp(verb, "RUN") == 0) {
        run_task(alias);
    }
    return false;
}

static void serve(int connection)
{
    dup2(connection, STDIN_FILENO);
    dup2(connection, STDOUT_FILENO);
    char line[MAX_LINE];
    while (fgets(line, sizeof line, stdin)) {
        if (!handle_request(line)) {
            dprintf(STDOUT_FILENO, "refused\n");
            return;
        }
        dprintf(STDOUT_FILENO, "ok\n");
    }
}

static void stop(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_SUCCESS);
}

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, BACKLOG) != 0) {
        perror("taskd: cannot listen");
        return EXIT_FAILURE;
    }
    signal(SIGTERM, stop);
    signal(SIGCHLD, SIG_IGN);
    dprintf(STDOUT_FILENO, "taskd: listening on port %d\n", PORT);
    for (;;) {
        int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection >= 0 && fork() == 0) {
            signal(SIGCHLD, SIG_DFL);
            serve(connection);
            return EXIT_SUCCESS;
        }
        close(connection);
    }
}

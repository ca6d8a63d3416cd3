#include "record_guest.h"

#include "recorder/recorder.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static struct error *record(const struct recorder_settings *settings)
{
    struct recorder *recorder;
    Recount__EndReason reason;
    struct error *error = recorder_create(settings, &recorder);
    if (error) {
        return error;
    }
    error = recorder_start(recorder);
    if (!error) {
        error = recorder_run(recorder, &reason);
    }
    recorder_destroy(recorder);
    return error;
}

/* In a child, since a recorder takes over stdin, stdout and signals. */
bool record_guest(const char *kernel, const char *disk, const char *output, const char *console)
{
    struct disk_spec disk_spec = {0};
    snprintf(disk_spec.path, sizeof(disk_spec.path), "%s", disk ?: "");
    struct recorder_settings settings = {
        .output = output,
        .kernel = kernel,
        .command_line = "",
        .disks = &disk_spec,
        .disk_count = disk != NULL,
        .memory_size = 32 * MIB,
        .program = "test",
    };
    fflush(NULL);
    if (fork() == 0) {
        bool redirected = freopen("/dev/null", "r", stdin) && freopen(console, "w", stdout);
        struct error *error =
            redirected ? record(&settings) : error_new(ERROR_FAILED, "no console");
        fputs(error ? error->message : "", stderr);
        exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    int status;
    return wait(&status) > 0 && status == 0;
}

/*
 * Asks tests/unit/analyzers/read_files.c about a file, with a system call that Linux never had.
 *
 *   ask PATH             reads the file from outside, once this program is back in user mode
 *   ask -                the same for standard input
 *   ask PATH COMMAND     reads it again and again while the command runs
 *   ask --evict PATH     asks nothing, and pushes the file's second page out of memory
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096

static __attribute__((noipa)) void answer_here(void)
{
}

static int evict(const char *path)
{
    char *page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_POPULATE, open(path, O_RDWR), PAGE);
    return page == MAP_FAILED || madvise(page, PAGE, MADV_PAGEOUT) != 0;
}

int main(int count, char **arguments)
{
    if (count < 2) {
        return EXIT_FAILURE;
    }
    const char *path = arguments[1];
    const char *command = arguments[2];
    if (command && strcmp(path, "--evict") == 0) {
        return evict(arguments[2]);
    }
    syscall(SYS_tuxcall, path, strlen(path), command ? NULL : answer_here);
    answer_here();
    if (!command) {
        return EXIT_SUCCESS;
    }
    int status = system(command); /* NOLINT(cert-env33-c): running it is the purpose */
    syscall(SYS_tuxcall, NULL, 0, NULL);
    return status != 0;
}

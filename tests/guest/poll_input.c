/* Prints each typed line after the number of times that it had to look for it. */
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_LINE 4096

int main(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    char line[MAX_LINE];
    for (;;) {
        puts("ready");
        unsigned long polls = 0;
        while (poll(&input, 1, 0) == 0) {
            polls++;
        }
        if (!fgets(line, sizeof line, stdin)) {
            return 0;
        }
        printf("after %lu polls: %s", polls, line);
    }
}

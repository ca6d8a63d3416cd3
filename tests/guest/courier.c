/*
 * courier tcp|udp ADDRESS|listen PORT COMMAND
 * Runs a shell command with a socket as descriptor 3, and touches no data itself.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DESCRIPTOR 3

int main(int count, char **words)
{
    if (count != 5) {
        errx(2, "usage: courier tcp|udp ADDRESS|listen PORT COMMAND");
    }
    bool is_tcp = strcmp(words[1], "tcp") == 0;
    int fd = socket(AF_INET, is_tcp ? SOCK_STREAM : SOCK_DGRAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(strtol(words[3], NULL, 10))};
    if (inet_aton(words[2], &address.sin_addr)) {
        if (connect(fd, &address, sizeof(address)) < 0) {
            err(1, "connect");
        }
    } else if (bind(fd, &address, sizeof(address)) < 0) {
        err(1, "bind");
    } else if (is_tcp && (listen(fd, 1) < 0 || (fd = accept(fd, NULL, NULL)) < 0)) {
        err(1, "accept");
    }
    dup2(fd, DESCRIPTOR);
    execl("/bin/sh", "sh", "-ec", words[4], NULL);
    err(1, "sh");
}

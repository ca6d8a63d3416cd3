/* Streams through three arrays that no cache or TLB can hold: `bandwidth PASSES`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WORDS = (128 << 20) / sizeof(uint64_t)
};

static void combine(uint64_t *target, const uint64_t *first, const uint64_t *second)
{
    for (size_t i = 0; i < WORDS; i++) {
        target[i] = first[i] + 3 * second[i];
    }
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        return EXIT_FAILURE;
    }
    uint64_t *memory = calloc(3, WORDS * sizeof(*memory));
    if (!memory) {
        return EXIT_FAILURE;
    }
    uint64_t *arrays[] = {memory, memory + WORDS, memory + 2 * (size_t)WORDS};
    for (size_t i = 0; i < WORDS; i++) {
        arrays[1][i] = i;
    }

    long passes = strtol(argv[1], NULL, 10);
    for (long pass = 0; pass < passes; pass++) {
        combine(arrays[pass % 3], arrays[(pass + 1) % 3], arrays[(pass + 2) % 3]);
    }

    uint64_t sum = 0;
    for (size_t i = 0; i < WORDS; i++) {
        sum += arrays[0][i];
    }
    printf("%" PRIu64 "\n", sum);
    free(memory);
    return EXIT_SUCCESS;
}

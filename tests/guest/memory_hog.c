/* memory_hog MIB: fills that much memory, then checks that every page comes back from swap. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WORDS_PER_MIB ((1 << 20) / sizeof(uint64_t))
/* Odd, so that the words touched fall at every offset of a page in turn. */
#define STRIDE 127

static uint64_t pattern(size_t index)
{
    return index * UINT64_C(0x9e3779b97f4a7c15);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        return EXIT_FAILURE;
    }
    size_t count = strtoul(argv[1], NULL, 10) * WORDS_PER_MIB;
    uint64_t *words = malloc(count * sizeof *words);
    if (!words) {
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < count; i += STRIDE) {
        words[i] = pattern(i);
    }
    size_t wrong = 0;
    for (size_t i = 0; i < count; i += STRIDE) {
        wrong += ((volatile uint64_t *)words)[i] != pattern(i);
    }
    printf("wrong words: %zu\n", wrong);
    free(words);
    return EXIT_SUCCESS;
}

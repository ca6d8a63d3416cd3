/* Prints a value from each source that no two runs should share. */
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

__attribute__((target("rdrnd"))) int main(void)
{
    unsigned long long from_cpu;
    unsigned long long from_kernel;
    FILE *device = fopen("/dev/urandom", "r");
    if (!device || fread(&from_kernel, sizeof from_kernel, 1, device) != 1 ||
        !_rdrand64_step(&from_cpu)) {
        return EXIT_FAILURE;
    }
    printf("rdtsc %llu\nrdrand %llu\nurandom %llu\n", __rdtsc(), from_cpu, from_kernel);
    return EXIT_SUCCESS;
}

#include "analyzers/linux/frames.h"

/* The array is here without KASLR, which moves it in steps of ALIGNMENT. */
#define FIXED_START UINT64_C(0xffffea0000000000)
#define ALIGNMENT GIB

struct error *frames_probe(const struct kernel *kernel, struct frames *frames)
{
    frames->start_variable = kernel_symbol(kernel, "vmemmap_base");
    frames->entry_size = types_find_size(kernel_types(kernel), "page");
    return frames->entry_size
               ? NULL
               : error_new(ERROR_FAILED, "the kernel's BTF does not describe struct page");
}

gva_t frames_start(const struct kernel *kernel, const struct frames *frames)
{
    if (!frames->start_variable) {
        return FIXED_START;
    }
    gva_t start = kernel_read_pointer(kernel, frames->start_variable);
    /* From a start that is a little off, every entry would look sound and name the wrong frame. */
    if (!start || start % ALIGNMENT != 0) {
        kernel_report_damage(kernel);
        return 0;
    }
    return start;
}

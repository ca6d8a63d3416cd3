#include "base/alloc.h"

#include "base/pages.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("recount: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *alloc_zeroed(size_t size)
{
    return checked(calloc(1, size ? size : 1));
}

void *alloc_pages(size_t size)
{
    return checked(pages_map(size));
}

void *alloc_copy(const void *data, size_t size)
{
    void *copy = checked(malloc(size ? size : 1));
    return size ? memcpy(copy, data, size) : copy;
}

char *alloc_string(const char *text)
{
    return checked(strdup(text));
}

char *alloc_vformat(const char *format, va_list arguments)
{
    char *text;
    int length = vasprintf(&text, format, arguments);
    return checked(length < 0 ? NULL : text);
}

char *alloc_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = alloc_vformat(format, arguments);
    va_end(arguments);
    return text;
}

void *alloc_resize(void *array, size_t count, size_t element_size)
{
    return checked(reallocarray(array, count ? count : 1, element_size));
}

void *alloc_grow(void *array, size_t *capacity, size_t needed, size_t element_size)
{
    if (needed <= *capacity) {
        return array;
    }
    *capacity = max_u64(needed, *capacity * 2);
    return alloc_resize(array, *capacity, element_size);
}

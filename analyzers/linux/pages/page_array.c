#include "analyzers/linux/pages/page_array.h"

#include "analyzers/linux/frames.h"

#define HEAD_IS_ELSEWHERE 1

static const char *const field_names[PAGE_FIELD_COUNT] = {
    [PAGE_LINK] = "page.lru",
    [PAGE_HEAD] = "page.compound_head",
    [PAGE_MAPPING] = "page.mapping",
    [PAGE_PRIVATE] = "page.private",
    [PAGE_MAP_COUNT] = "page._mapcount",
    [PAGE_REFERENCES] = "page._refcount",
};

struct error *page_array_open(const struct kernel *kernel, struct page_array *array)
{
    struct frames frames;
    struct error *error = frames_probe(kernel, &frames);
    if (error) {
        return error;
    }
    *array =
        (struct page_array){kernel, frames_start(kernel, &frames), .entry_size = frames.entry_size};
    array->ram_count = replay_ram_ranges(kernel_replay(kernel), array->ram);
    struct ram_range last = array->ram[array->ram_count - 1];
    array->limit = (last.start + last.size) / GUEST_PAGE_SIZE;
    if (!array->start) {
        array->ram_count = 0;
    }
    return types_find_members(kernel_types(kernel), field_names, PAGE_FIELD_COUNT, array->layout);
}

bool page_array_is_ram(const struct page_array *array, uint64_t first, uint64_t count)
{
    for (size_t i = 0; i < array->ram_count; i++) {
        uint64_t index = first - array->ram[i].start / GUEST_PAGE_SIZE;
        uint64_t size = array->ram[i].size / GUEST_PAGE_SIZE;
        if (index < size && count <= size - index) {
            return true;
        }
    }
    return false;
}

uint64_t page_array_get(const struct page_array *array, uint64_t frame, enum page_field field)
{
    return kernel_get_member(array->kernel, array->start + frame * array->entry_size,
                             array->layout[field]);
}

static bool find_page(const struct page_array *array, gva_t page, uint64_t *frame)
{
    *frame = (page - array->start) / array->entry_size;
    return (page - array->start) % array->entry_size == 0 && page_array_is_ram(array, *frame, 1);
}

bool page_array_find_link(const struct page_array *array, gva_t link, uint64_t *frame)
{
    return find_page(array, link - array->layout[PAGE_LINK].offset, frame);
}

uint64_t page_array_head(const struct page_array *array, uint64_t frame)
{
    gva_t pointer = page_array_get(array, frame, PAGE_HEAD);
    uint64_t head;
    if (!(pointer & HEAD_IS_ELSEWHERE)) {
        return frame;
    }
    if (find_page(array, pointer - HEAD_IS_ELSEWHERE, &head) && head < frame) {
        return head;
    }
    kernel_report_damage(array->kernel);
    return frame;
}

#include "machine/cpu/fpu/x87.h"

#include <string.h>

#define CONTROL_WRITABLE 0x1f3fu
#define CONTROL_ALWAYS_SET 0x40u
#define TAG_BITS 2

enum tag {
    TAG_VALID,
    TAG_ZERO,
    TAG_SPECIAL,
    TAG_EMPTY,
};

static unsigned top_of(uint16_t status)
{
    return (status & X87_TOP) >> X87_TOP_SHIFT;
}

static unsigned tag_shift(const struct x87_state *x87, unsigned index)
{
    return (top_of(x87->status) + index) % X87_REGISTER_COUNT * TAG_BITS;
}

/* Makes ST(`distance`) the first of `stack`. */
static void rotate_stack(struct x87_state *x87, unsigned distance)
{
    uint8_t old[X87_REGISTER_COUNT][X87_REGISTER_SIZE];
    memcpy(old, x87->stack, sizeof(old));
    for (unsigned i = 0; i < X87_REGISTER_COUNT; i++) {
        memcpy(x87->stack[i], old[(i + distance) % X87_REGISTER_COUNT], X87_REGISTER_SIZE);
    }
}

void x87_set_words(struct x87_state *x87, uint16_t control, uint16_t status, uint16_t tags)
{
    if (top_of(status) != top_of(x87->status)) {
        rotate_stack(x87, top_of(status) - top_of(x87->status));
    }
    status &= ~(X87_ERROR_SUMMARY | X87_BUSY);
    if (status & ~control & X87_EXCEPTIONS) {
        status |= X87_ERROR_SUMMARY | X87_BUSY;
    }
    x87->control = (control & CONTROL_WRITABLE) | CONTROL_ALWAYS_SET;
    x87->status = status;
    x87->tags = tags;
}

static enum tag tag_of(const struct x87_state *x87, unsigned index)
{
    if (x87_is_empty(x87, index)) {
        return TAG_EMPTY;
    }
    switch (extended_classify(x87_get(x87, index))) {
    case EXTENDED_NORMAL:
        return TAG_VALID;
    case EXTENDED_ZERO:
        return TAG_ZERO;
    default:
        return TAG_SPECIAL;
    }
}

uint16_t x87_full_tags(const struct x87_state *x87)
{
    uint16_t tags = 0;
    for (unsigned i = 0; i < X87_REGISTER_COUNT; i++) {
        tags |= tag_of(x87, i) << tag_shift(x87, i);
    }
    return tags;
}

uint8_t x87_abridged_tags(const struct x87_state *x87)
{
    uint8_t abridged = 0;
    for (unsigned i = 0; i < X87_REGISTER_COUNT; i++) {
        if (((x87->tags >> (i * TAG_BITS)) & TAG_EMPTY) != TAG_EMPTY) {
            abridged |= BIT(i);
        }
    }
    return abridged;
}

uint16_t x87_expand_tags(uint8_t abridged)
{
    uint16_t tags = 0;
    for (unsigned i = 0; i < X87_REGISTER_COUNT; i++) {
        if (!(abridged & BIT(i))) {
            tags |= TAG_EMPTY << (i * TAG_BITS);
        }
    }
    return tags;
}

bool x87_is_empty(const struct x87_state *x87, unsigned index)
{
    return ((x87->tags >> tag_shift(x87, index)) & TAG_EMPTY) == TAG_EMPTY;
}

struct extended x87_get(const struct x87_state *x87, unsigned index)
{
    return extended_load(x87->stack[index]);
}

void x87_set(struct x87_state *x87, unsigned index, struct extended value)
{
    extended_store(x87->stack[index], value);
    x87->tags &= ~(TAG_EMPTY << tag_shift(x87, index));
}

void x87_free(struct x87_state *x87, unsigned index)
{
    x87->tags |= TAG_EMPTY << tag_shift(x87, index);
}

void x87_move_top(struct x87_state *x87, unsigned distance)
{
    uint16_t top = (x87->status + (distance << X87_TOP_SHIFT)) & X87_TOP;
    x87_set_words(x87, x87->control, (x87->status & ~X87_TOP) | top, x87->tags);
}

void x87_push(struct x87_state *x87, struct extended value)
{
    x87_move_top(x87, X87_REGISTER_COUNT - 1);
    x87_set(x87, 0, value);
}

void x87_pop(struct x87_state *x87)
{
    x87_free(x87, 0);
    x87_move_top(x87, 1);
}

struct x87_result x87_stack_underflow(void)
{
    return (struct x87_result){extended_invalid().value, X87_INVALID | X87_STACK_FAULT};
}

struct x87_result x87_read(const struct x87_state *x87, unsigned index)
{
    return x87_is_empty(x87, index) ? x87_stack_underflow()
                                    : (struct x87_result){.value = x87_get(x87, index)};
}

bool x87_screen_operands(const struct x87_state *x87, unsigned operands, bool pushes,
                         struct x87_result *result)
{
    bool underflows = operands > 0 && (x87_is_empty(x87, 0) || x87_is_empty(x87, operands - 1));
    if (underflows || (pushes && !x87_is_empty(x87, X87_REGISTER_COUNT - 1))) {
        *result = x87_stack_underflow();
        result->flags |= underflows ? 0 : X87_C1;
        return true;
    }
    return operands > 0 &&
           extended_propagate_nan(x87_get(x87, 0), x87_get(x87, operands - 1), result);
}

bool x87_signal(struct x87_state *x87, uint16_t flags)
{
    bool completes = !(flags & ~x87->control & X87_OPERAND_EXCEPTIONS);
    if (!completes && !(flags & X87_STACK_FAULT)) {
        flags &= X87_OPERAND_EXCEPTIONS;
    }
    x87_set_words(x87, x87->control, (x87->status & ~X87_C1) | flags, x87->tags);
    return completes;
}

// How to get from one frame of the calling thread's stack to the next, cheaply and without ever
// reading outside that stack.
#pragma once
#include "probe.h"

#pragma GCC visibility push(hidden)

enum frame_base { BASE_UNKNOWN, BASE_SP, BASE_FP };

// Where the caller's stack pointer and frame pointer are, at one place in the code.
struct frame_rule {
    int32_t size;     // from the base up to the caller's stack pointer
    int16_t saved_fp; // from there to the saved frame pointer, or 0 if that is unchanged
    uint8_t base;
};

struct frame_cursor {
    uintptr_t address, sp, fp;
    uintptr_t top; // of the stack
};

// The rule for the frame that a return address lies in. It is slow, so keep the result. `object` is
// set to where that code is loaded.
struct frame_rule frame_rule_at(uintptr_t return_address, uintptr_t *object);

// The top of the calling thread's stack if `sp` is in it, and 0 on any other, such as a fibre's.
uintptr_t frame_stack_top(uintptr_t sp);

// Moves to the caller's frame, if there is one that can be trusted.
HOT bool frame_step(struct frame_cursor *at, struct frame_rule rule) {
    uintptr_t above = (rule.base == BASE_FP ? at->fp : at->sp) + (uintptr_t)(intptr_t)rule.size;
    if (rule.base == BASE_UNKNOWN || above - at->sp - 8 > at->top - at->sp - 8 || above & 7 ||
        at->top - at->sp < 8 || above + rule.saved_fp < at->sp)
        return false;
    if (rule.saved_fp)
        at->fp = *(const uintptr_t *)(above + rule.saved_fp);
    at->address = ((const uintptr_t *)above)[-1] & 0xffffffffffff; // arm64 may have signed it
    at->sp = above;
    return true;
}

#pragma GCC visibility pop

// Calling contexts: the return addresses from a wrapper outward. They form a tree that grows from
// the innermost frame, so a context is known by its outermost. A walk that has been made before
// costs a comparison and a step for each frame.
#include "frames.h"
#include "mpi_call.h"
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

enum { CHAINS = 8192, DEEPEST = 48 };

enum frame_kind { FRAME_OTHER, FRAME_PROBE, FRAME_LIBC, FRAME_INTERPRETER };

// What the reader need not see of a frame. Entry 0 is the root.
static struct frame_private {
    word address;
    struct frame_rule rule;
    uint16_t inner;
    uint16_t outer; // where the latest walk went next
    uint16_t next;  // in its hash chain
    uint8_t kind;
} frames[MAX_FRAMES + 1];

static uint16_t chains[CHAINS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool holds(uintptr_t object, void *function) {
    uintptr_t its = 0;
    return function && (frame_rule_at((uintptr_t)function + 1, &its), its == object);
}

static struct frame_private examine(uint16_t inner, word address) {
    struct frame_private f = {.address = address, .inner = inner};
    uintptr_t object;
    if (address <= MAX_SCRIPT_SITES)
        return f;
    f.rule = frame_rule_at(address, &object);
    f.kind = holds(object, examine)              ? FRAME_PROBE
             : holds(object, getloadavg)         ? FRAME_LIBC
             : holds(object, python_interpreter) ? FRAME_INTERPRETER
                                                 : FRAME_OTHER;
    if (f.kind >= FRAME_LIBC) // main and threads start in the one, and the other has its own frames
        f.rule.base = BASE_UNKNOWN;
    return f;
}

static uint16_t search(const uint16_t *chain, uint16_t inner, word address) {
    uint16_t found = ACQUIRE(*chain);
    while (found && (frames[found].address != address || frames[found].inner != inner))
        found = frames[found].next;
    return found;
}

static __attribute__((noinline)) uint16_t add(uint16_t *chain, uint16_t inner, word address) {
    static uint32_t used;
    if (LOAD(used) == MAX_FRAMES)
        return 0;
    int saved = errno;
    struct frame_private f = examine(inner, address); // it takes the loader's lock, so not ours
    pthread_mutex_lock(&lock);
    uint16_t found = search(chain, inner, address);
    if (!found && used < MAX_FRAMES) {
        found = (uint16_t)ATOMIC_ADD(used, 1);
        f.next = *chain;
        frames[found] = f;
        TABLES.frames[found - 1] = (struct frame){address, inner};
        RELEASE(SUMMARY.frames, found);
        RELEASE(*chain, found);
    }
    pthread_mutex_unlock(&lock);
    errno = saved;
    return found;
}

uint16_t context_extend(uint16_t inner, word address) {
    uint16_t *chain =
        &chains[((address + ((word)inner << 44)) * 0x9E3779B97F4A7C15 >> 40) % CHAINS];
    uint16_t found = search(chain, inner, address);
    if (likely(found) || (found = add(chain, inner, address)))
        RELEASE(frames[inner].outer, found);
    return found;
}

static __attribute__((noinline)) word stack_top(word sp) {
    int saved = errno;
    word top = frame_stack_top(sp);
    errno = saved;
    return self.stack_bottom = sp, self.stack_top = top;
}

__attribute__((noinline)) word mpi_context(word site) {
    const word *own = __builtin_frame_address(0);
    struct frame_cursor at = {CALLER & 0xffffffffffff, (word)(own + 2), own[0], self.stack_top};
    if (site <= MAX_FRAMES)
        return site;
    if (unlikely(at.sp < self.stack_bottom || at.sp >= at.top) && !(at.top = stack_top(at.sp)))
        return site;
    size_t frame = 0;
    for (int depth = 0; depth < DEEPEST; depth++) {
        size_t outer = ACQUIRE(frames[frame].outer);
        if (unlikely(frames[outer].address != at.address) &&
            !(outer = context_extend((uint16_t)frame, at.address)))
            return site;
        frame = outer;
        if (!frame_step(&at, frames[frame].rule) || at.address <= MAX_SCRIPT_SITES)
            break;
    }
    if (unlikely(frames[frame].kind == FRAME_INTERPRETER))
        return python_context((uint16_t)frame, site);
    return frames[frame].kind == FRAME_PROBE ? site : frame;
}

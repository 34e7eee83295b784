// Calling contexts: the return addresses from a wrapper outward. They form a tree that grows from
// the innermost frame, so a context is known by its outermost. A walk that has been made before
// costs a comparison and a step for each frame, and a recent one only the comparison.
#include "frames.h"
#include "mpi_call.h"
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

enum { CHAINS = 8192, DEEPEST = 48, WALKS_KEPT = 4, WORDS_KEPT = 24 };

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

// A recent walk, with the words of the stack that decided it. From the same place and with the same
// words, another walk would end alike.
static __thread struct walk {
    const word *start;
    word site;
    uint16_t context, count;
    struct {
        const word *place;
        word value;
    } read[WORDS_KEPT];
} walks[WALKS_KEPT];

HOT void note(struct walk *w, const word *place) {
    if (w->count < WORDS_KEPT) {
        w->read[w->count].place = place;
        w->read[w->count].value = *place;
    }
    w->count++;
}

// `own` is a frame record: the caller's frame pointer, and the return address.
static __attribute__((noinline)) word walk(word site, const word *own, struct walk *w) {
    struct frame_cursor at = {own[1] & 0xffffffffffff, (word)(own + 2), own[0], self.stack_top};
    if (unlikely(at.sp < self.stack_bottom || at.sp >= at.top) && !(at.top = stack_top(at.sp)))
        return site;
    w->start = NULL;
    w->count = 0;
    note(w, own + 1);
    const word *saved_fp = own;
    size_t frame = 0;
    for (int depth = 0; depth < DEEPEST; depth++) {
        size_t outer = ACQUIRE(frames[frame].outer);
        if (unlikely(frames[outer].address != at.address) &&
            !(outer = context_extend((uint16_t)frame, at.address)))
            return site;
        frame = outer;
        const struct frame_rule rule = frames[frame].rule;
        if (rule.base == BASE_FP)
            note(w, saved_fp);
        if (!frame_step(&at, rule))
            break;
        note(w, (const word *)at.sp - 1);
        if (rule.saved_fp)
            saved_fp = (const word *)(at.sp + rule.saved_fp);
        if (at.address <= MAX_SCRIPT_SITES)
            break;
    }
    if (unlikely(frames[frame].kind == FRAME_INTERPRETER))
        return python_context((uint16_t)frame, site);
    if (frames[frame].kind == FRAME_PROBE)
        return site;
    w->site = site;
    w->context = (uint16_t)frame;
    w->start = w->count <= WORDS_KEPT ? own : NULL;
    return frame;
}

// The words are read innermost first, so one is read only if the frame that holds it is still
// there.
__attribute__((noinline)) word mpi_context(word site) {
    const word *own = __builtin_frame_address(0);
    if (site <= MAX_FRAMES)
        return site;
    struct walk *w = &walks[(site * 0x9E3779B97F4A7C15 >> 40) % WALKS_KEPT];
    size_t same = 0;
    if (likely(w->start == own && w->site == site))
        while (same < w->count && *w->read[same].place == w->read[same].value)
            same++;
    word context = likely(same && same == w->count) ? w->context : walk(site, own, w);
    __asm__ volatile("" : : "r"(own) : "memory"); // a jump to walk would give up this frame
    return context;
}

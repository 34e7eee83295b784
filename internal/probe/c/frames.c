// Reads the call frame information of loaded code. libgcc's unwinder would do, but it takes a
// microsecond a frame, gives nothing that could be kept, and aborts on what it does not understand.
#include "frames.h"
#include <link.h>
#include <pthread.h>
#include <string.h>

uintptr_t frame_stack_top(uintptr_t sp) {
    static __thread uintptr_t bottom, top;
    pthread_attr_t attributes;
    if (unlikely(!top)) {
        void *address = NULL;
        size_t size = 1;
        if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
            pthread_attr_getstack(&attributes, &address, &size);
            pthread_attr_destroy(&attributes);
        }
        bottom = (uintptr_t)address, top = bottom + size;
    }
    return sp > bottom && sp < top ? top : 0;
}

struct search {
    uintptr_t address, object;
    const uint8_t *index; // .eh_frame_hdr
};

static int find_object(struct dl_phdr_info *object, size_t size, void *state) {
    (void)size;
    struct search *s = state;
    const uint8_t *index = NULL;
    uintptr_t first = 0;
    bool holds = false;
    for (const ElfW(Phdr) *p = object->dlpi_phdr; p < object->dlpi_phdr + object->dlpi_phnum; p++) {
        uintptr_t start = object->dlpi_addr + p->p_vaddr;
        if (p->p_type == PT_GNU_EH_FRAME)
            index = (const uint8_t *)start;
        if (p->p_type == PT_LOAD) {
            first = first ? first : start;
            holds |= s->address - start < p->p_memsz;
        }
    }
    if (holds)
        s->object = first, s->index = index;
    return holds;
}

#ifdef __x86_64__

enum { DWARF_FP = 6, DWARF_SP = 7, DWARF_RETURN = 16, RELATIVE_INT32 = 0x1b };

static int32_t int32_at(const uint8_t *place) {
    int32_t value;
    memcpy(&value, place, sizeof value);
    return value;
}

static int64_t leb(const uint8_t **p, bool is_signed) {
    uint64_t value = 0;
    unsigned shift = 0;
    do {
        value |= shift < 64 ? (uint64_t)(**p & 0x7f) << shift : 0;
        shift += 7;
    } while (*(*p)++ & 0x80);
    if (is_signed && shift < 64 && (*p)[-1] & 0x40)
        value |= ~0ull << shift;
    return (int64_t)value;
}

// The description of the last function that begins at or before an address.
static const uint8_t *find_function(const uint8_t *index, uintptr_t address) {
    static const uint8_t usual_encodings[] = {1, RELATIVE_INT32, 0x03, 0x3b};
    if (!index || memcmp(index, usual_encodings, sizeof usual_encodings) != 0)
        return NULL;
    const uint8_t *table = index + 12;
    size_t low = 0, high = (uint32_t)int32_at(index + 8);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)(index + int32_at(table + 8 * middle)) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? index + int32_at(table + 8 * (low - 1) + 4) : NULL;
}

struct row {
    int64_t base, size, saved_fp;
    bool fp_lost, return_lost;
};

struct machine {
    struct row row, remembered[8];
    size_t depth;
    uintptr_t place, wanted;
};

// `offset` is 0 for a register that is unchanged, and above that for one that cannot be found.
static void save(struct row *row, int64_t number, int64_t offset) {
    if (number == DWARF_FP)
        row->saved_fp = offset, row->fp_lost = offset > 0 || offset < INT16_MIN;
    if (number == DWARF_RETURN)
        row->return_lost = offset != -8 && offset != 0;
}

// Runs one of DWARF's DW_CFA_ instructions, and fails on any that compilers do not use.
static bool execute(struct machine *m, const uint8_t **p) {
    struct row *row = &m->row;
    uint8_t code = *(*p)++;
    int64_t number = code & 0x3f;
    switch (code >> 6 ? code & 0xc0 : code) {
    case 0x40: // advance_loc
        return m->place += (uintptr_t)number, true;
    case 0x02 ... 0x04: // advance_loc1, 2 and 4
        for (int i = 0; i < 1 << (code - 2); i++)
            m->place += (uintptr_t) * (*p)++ << 8 * i;
        return true;
    case 0x05: // offset_extended
    case 0x11: // offset_extended_sf
        number = leb(p, false);
        __attribute__((fallthrough));
    case 0x80: // offset
        return save(row, number, -8 * leb(p, code == 0x11)), true;
    case 0x06: // restore_extended
    case 0x08: // same_value
        number = leb(p, false);
        __attribute__((fallthrough));
    case 0xc0: // restore
        return save(row, number, 0), true;
    case 0x07: // undefined
        return save(row, leb(p, false), 1), true;
    case 0x10: // expression
        save(row, leb(p, false), 1);
        number = leb(p, false);
        return *p += number, true;
    case 0x0f: // def_cfa_expression
        number = leb(p, false);
        return *p += number, row->base = -1, true;
    case 0x0a: // remember_state
        return m->depth < COUNT_OF(m->remembered) && (m->remembered[m->depth++] = *row, true);
    case 0x0b: // restore_state
        return m->depth > 0 && (*row = m->remembered[--m->depth], true);
    case 0x0c: // def_cfa
        row->base = leb(p, false);
        __attribute__((fallthrough));
    case 0x0e: // def_cfa_offset
        return row->size = leb(p, false), true;
    case 0x0d: // def_cfa_register
        return row->base = leb(p, false), true;
    case 0x2e: // GNU_args_size
        return leb(p, false), true;
    }
    return code == 0; // nop
}

static bool run(struct machine *m, const uint8_t *p, const uint8_t *entry) {
    for (const uint8_t *end = entry + 4 + int32_at(entry); p < end && m->place <= m->wanted;)
        if (!execute(m, &p))
            return false;
    return true;
}

// Returns the instructions that a function shares with others, if their header is the usual one.
static const uint8_t *common_instructions(const uint8_t *entry) {
    const char *augmentation = (const char *)entry + 9;
    if (strcmp(augmentation, "zR") != 0 && strcmp(augmentation, "zPLR") != 0)
        return NULL;
    const uint8_t *p = entry + 10 + strlen(augmentation);
    if (leb(&p, false) != 1 || leb(&p, true) != -8 || *p++ != DWARF_RETURN)
        return NULL;
    int64_t length = leb(&p, false);
    return p[length - 1] == RELATIVE_INT32 ? p + length : NULL;
}

static struct frame_rule read_rule(const struct search *s) {
    const struct frame_rule unknown = {0};
    const uint8_t *function = find_function(s->index, s->address);
    if (!function || int32_at(function) <= 0)
        return unknown;
    const uint8_t *common = function + 4 - int32_at(function + 4), *own = function + 16;
    const uint8_t *shared = common_instructions(common);
    struct machine m = {.place = (uintptr_t)(function + 8 + int32_at(function + 8)),
                        .wanted = s->address};
    if (!shared || s->address - m.place >= (uint32_t)int32_at(function + 12))
        return unknown;
    int64_t skipped = leb(&own, false);
    if (!run(&m, shared, common) || !run(&m, own + skipped, function) || m.row.fp_lost ||
        m.row.return_lost || m.row.size > INT32_MAX ||
        (m.row.base != DWARF_SP && m.row.base != DWARF_FP))
        return unknown;
    return (struct frame_rule){(int32_t)m.row.size, (int16_t)m.row.saved_fp,
                               m.row.base == DWARF_SP ? BASE_SP : BASE_FP};
}

#else

// arm64 keeps a chain of frame records.
static struct frame_rule read_rule(const struct search *s) {
    return (struct frame_rule){16, -16, s->object ? BASE_FP : BASE_UNKNOWN};
}

#endif

struct frame_rule frame_rule_at(uintptr_t return_address, uintptr_t *object) {
    struct search s = {.address = return_address - 1};
    dl_iterate_phdr(find_object, &s);
    *object = s.object;
    return read_rule(&s);
}

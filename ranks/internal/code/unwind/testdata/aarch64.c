// Calls down through frames of several kinds, and at the bottom writes its registers and stack to
// standard output. Each piece is an address, a size and the bytes; the registers have address 0.
#include <alloca.h>
#include <signal.h>
#include <stdint.h>

#define CALLED __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))

static uint64_t stack_top, trampoline, header[2], registers[4];

// No call is made, so that the function that uses this stays a leaf.
INLINED void emit(const void *data, uint64_t size) {
    register uint64_t x0 __asm__("x0") = 1, x1 __asm__("x1") = (uint64_t)data;
    register uint64_t x2 __asm__("x2") = size, x8 __asm__("x8") = 64;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory");
}

INLINED void piece(uint64_t address, const void *data, uint64_t size) {
    header[0] = address;
    header[1] = size;
    emit(header, sizeof header);
    emit(data, size);
}

CALLED static int leaf(void) {
    __asm__ volatile("adr %0, .\n mov %1, sp\n mov %2, x29\n mov %3, x30"
                     : "=&r"(registers[0]), "=&r"(registers[1]), "=&r"(registers[2]),
                       "=&r"(registers[3]));
    piece(0, registers, sizeof registers);
    piece(registers[1], (void *)registers[1], stack_top - registers[1]);
    piece(trampoline, (void *)trampoline, 8);
    return 0;
}

CALLED static int plain(void) {
    return leaf() + 1;
}

CALLED static int varying(int size) {
    volatile char *space = alloca(size);
    space[0] = 0;
    return plain() + space[0];
}

static void handler(int number) {
    trampoline = (uint64_t)__builtin_return_address(0);
    volatile int result = varying(100 * number);
    (void)result;
}

CALLED static int interrupted(void) {
    return raise(SIGUSR1) + 1;
}

int main(int argc, char **argv) {
    stack_top = (uint64_t)argv;
    signal(SIGUSR1, handler);
    return interrupted() != argc;
}

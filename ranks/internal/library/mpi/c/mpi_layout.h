// The MPI section of the segment. Peers are ranks in their communicator; the reader translates
// them. References between tables are an index plus one, so that 0 is "none".
#pragma once
#include <stdint.h>

enum mpi_bounds {
    MPI_SECTION_VERSION = 4,
    MAX_NAMES = 512,
    MAX_THREADS = 512,
    MAX_OPS = 16384,
    MAX_COMMS = 2048,
    MAX_GROUPS = 2048,
    MAX_RUNS = 65536,
    MAX_CHANNELS = 8192,
    MAX_SCRIPT_SITES = 4096,
    MAX_FRAMES = 32768,
    MAX_CALLERS = 8192,
    RECENT_COLLECTIVES = 8,
    TAG_BUCKETS = 16,
};

enum special_value { PEER_ANY = -1, PEER_NONE = -2, PEER_OUTSIDE = -3, TAG_ANY = -1 };

enum window_tag { TAG_POST = 1, TAG_COMPLETE = 2 };

enum mpi_phase { PHASE_INITIALIZING, PHASE_INITIALIZED, PHASE_FINALIZING, PHASE_FINALIZED };

enum thread_level { THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED, THREAD_MULTIPLE };

enum wait_mode { WAIT_OUTSIDE, WAIT_ALL, WAIT_ANY, WAIT_POLLS, WAIT_UNMODELLED };

enum op_kind {
    OP_NONE,
    OP_SEND,
    OP_RECV,
    OP_PROBE,
    OP_COLLECTIVE,
    OP_TRANSFER,
    OP_WINDOW_START,
    OP_WINDOW_WAIT,
    OP_WINDOW_LOCK,
    OP_WINDOW_ACCESS,
};

enum op_flag {
    OP_SYNCHRONOUS = 1,
    OP_BUFFERED = 2,
    OP_CANCELLED = 4,
    OP_PERSISTENT = 8,
    OP_INACTIVE = 16,
    OP_EXCLUSIVE = 32,
    OP_GRANTED = 64,
    OP_UNCOUNTED = 128, // a blocking send that the reader must add to the ledger
};

// What an operation is for.
struct envelope {
    int64_t bytes;
    uint64_t ordinal;
    int32_t peer;
    int32_t tag;
    uint16_t comm;
    uint8_t kind;
    uint8_t flags;
};

// One frame of a calling context, which is known by its outermost. A site is a return address, or
// else, if it is at most MAX_FRAMES, a context.
struct frame {
    uint64_t address; // a script site, if it is at most MAX_SCRIPT_SITES
    uint16_t inner;
};

// The collectives that one context has made on one communicator, with their numbers there.
struct caller {
    uint64_t count;
    uint64_t first;
    uint64_t last;
    uint16_t comm;
    uint16_t context;
    uint16_t call;
};

struct op {
    struct envelope envelope;
    uint64_t site;
    uint64_t since;
    uint64_t order;
    // The waiter still waits if its sequence is still this one, so nobody has to clear the mark.
    uint32_t waiter_sequence;
    uint16_t waiter;
    uint16_t call;
};

enum engine_id { ENGINE_OPAL, ENGINE_UCP, ENGINE_COUNT };

struct engine {
    uint64_t begun;
    uint64_t ended;
    uint64_t useful;
    uint64_t since;
};

// Only its own thread writes to a slot. The counts stay when the slot passes to another thread.
struct __attribute__((aligned(64))) thread {
    uint64_t sequence;
    uint64_t site;
    uint64_t since;
    uint64_t calls;
    uint64_t completed;
    uint64_t polls;
    int32_t tid;
    uint32_t unknown;
    // The call with the first sequence waits for the operations that were marked with the second.
    uint32_t inheritor, inherited;
    uint16_t call;
    uint8_t mode;
    uint8_t own_count;
    struct envelope own[2]; // the operations of a blocking call
    struct engine engines[ENGINE_COUNT];
};

enum comm_kind { COMM_UNUSED, COMM_INTRA, COMM_INTER, COMM_WINDOW, COMM_FILE };

struct collective {
    uint64_t site;
    uint64_t since;
    int64_t bytes;
    int32_t root;
    uint16_t call;
};

struct comm {
    uint64_t id;
    uint64_t entered;
    uint64_t site;
    uint64_t made;  // the how-manieth it was to be made
    uint64_t freed; // the how-manieth it was to be freed, or 0
    uint16_t local;
    uint16_t remote; // the group that peers are in; the same as `local` unless COMM_INTER
    uint16_t origin;
    uint8_t kind;
    char name[64];
    struct collective recent[RECENT_COLLECTIVES]; // number n is at n % RECENT_COLLECTIVES
};

// A group is its members' world ranks in order, as runs with a constant stride.
struct run {
    int32_t first;
    int32_t stride;
    int32_t count;
};

struct group {
    uint64_t hash;
    uint32_t first_run;
    uint32_t runs;
    int32_t size;
};

struct tally {
    uint64_t count;
    uint64_t sum;
    uint64_t squares;
    uint64_t site;
    uint64_t sender; // a return address and stack pointer; when it or `tag` changes, so may `site`
    uint64_t earlier_site;
    int32_t tag; // of the latest send from `site`
    int32_t earlier_tag;
};

enum direction { DIRECTION_SENT, DIRECTION_RECEIVED };

struct channel {
    struct tally tallies[TAG_BUCKETS];
    int32_t peer;
    uint16_t comm;
    uint8_t direction;
};

struct script_site {
    int32_t line;
    char function[60];
    char file[320];
};

struct call_name {
    char text[40];
};

// What did not fit, or went wrong.
struct losses {
    uint32_t threads;
    uint32_t ops;
    uint32_t comms;
    uint32_t messages;
    uint32_t errors;
    uint32_t abandoned;
    uint32_t callbacks;
    uint32_t names;
    uint32_t sessions;
};

// The uncaught exception that is ending a script.
struct exception {
    uint64_t site;
    char type[64];
    char message[200];
};

struct mpi_summary {
    int32_t world_rank;
    int32_t world_size;
    uint8_t phase;
    uint8_t thread_level;
    uint8_t exited;
    uint8_t unknown_abi;
    char library[124];
    struct losses lost;
    struct exception exception;
    // How much of each table has ever been used.
    uint32_t names;
    uint32_t threads;
    uint32_t ops;
    uint32_t comms;
    uint32_t groups;
    uint32_t runs;
    uint32_t channels;
    uint32_t script_sites;
    uint32_t frames;
    uint32_t callers;
    int32_t library_threads[32]; // those that appeared during MPI_Init
};

struct mpi_tables {
    struct mpi_summary summary;
    struct call_name names[MAX_NAMES];
    struct thread threads[MAX_THREADS];
    struct op ops[MAX_OPS];
    struct comm comms[MAX_COMMS];
    struct group groups[MAX_GROUPS];
    struct run runs[MAX_RUNS];
    struct channel channels[MAX_CHANNELS];
    struct script_site script_sites[MAX_SCRIPT_SITES];
    struct frame frames[MAX_FRAMES];
    struct caller callers[MAX_CALLERS];
};

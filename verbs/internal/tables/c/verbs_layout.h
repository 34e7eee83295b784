// The verbs section of the segment. Raise VERBS_VERSION with every change, and run
// "go generate ./internal/probe". Opcodes, states and statuses have libibverbs' values.
#pragma once
#include <stdint.h>

enum verbs_constants {
    VERBS_VERSION = 3,
    MAX_DEVICES = 64,
    MAX_QPS = 8192,
    MAX_SRQS = 256,
    MAX_CQS = 1024,
    MAX_MRS = 16384,
    MAX_IDS = 4096,
    MAX_EVENTS = 1024,
    MAX_CALLS = 256,
    LARGEST_RING = 16384,
    // Rings are cut from these requests. After them comes one for each queue that finds no room.
    RING_REQUESTS = 196608,
    MAX_REQUESTS = RING_REQUESTS + 2 * MAX_QPS + MAX_SRQS,
    RECENT_STEPS = 8,
    RECENT_FAILURES = 4,
    RECENT_FAILED_REGISTRATIONS = 8,
};

enum object_kind { KIND_QP, KIND_SRQ, KIND_CQ, KIND_MR, KIND_ID, KIND_EVENT, KIND_COUNT };

enum verbs_action { ACTION_WAKE_CQ = 1, ACTION_ACK_EVENTS, ACTION_FLUSH_QP };

// Why an object's traffic may not be seen.
enum unobserved_reason {
    UNOBSERVED_DIRECT = 1,      // the program asked the driver for its raw queue
    UNOBSERVED_UNTRACKED = 2,   // it completes on a CQ that the probe does not track
    UNOBSERVED_UNSUPPORTED = 4, // it was made for operations that the probe does not follow
};

// QP types beside libibverbs' own.
enum dc_type { TYPE_DCI = 0xf0, TYPE_DCT };

enum hardware_flags {
    HARDWARE_DEVX = 1,            // the object's handle is not libibverbs'
    HARDWARE_ZIPPED = 2,          // CQEs are compressed, behind a title that counts them
    HARDWARE_ZIPPED_IN_PLACE = 4, // or in the enhanced layout
};

// Where a ring of an mlx5 adapter lies, if the program drives that itself.
struct hardware_ring {
    uint64_t buffer; // 0 if it is not known
    uint64_t doorbell;
    uint32_t count;
    uint32_t stride;
    uint32_t number; // the adapter's, of a CQ or an SRQ
    uint32_t flags;
};

// How every record begins.
struct object {
    uint64_t key; // the address of the program's object, plus its kind
    uint64_t site;
    uint64_t created;
    uint32_t id; // 0 in a free slot
    uint16_t context;
    uint8_t device; // from 1
    uint8_t unobserved;
};

enum request_flags {
    REQUEST_SIGNALLED = 2, // these two are IBV_SEND_*
    REQUEST_INLINE = 8,
    REQUEST_MANY_BUFFERS = 0x8000,
};

struct work_request {
    uint64_t wr_id;
    uint64_t local;
    uint32_t bytes;
    uint32_t lkey;
    uint64_t remote;
    uint32_t posted; // the tick's low half
    uint16_t opcode;
    uint16_t flags;
};

// The outstanding requests are those from `tail` to `head` in the ring, and `lost` older ones.
struct work_queue {
    uint64_t head; // also the number ever posted
    uint64_t tail;
    uint32_t ring; // the index of its first request
    uint32_t mask;
    uint32_t lock;
    uint32_t lost;
    uint32_t lost_signalled;
    uint32_t unmatched; // completions of requests that were not seen being posted
    uint32_t refused;
    uint32_t capacity;
};

struct failure {
    uint64_t wr_id;
    uint64_t at;
    uint32_t status; // 0 if there is none
    uint32_t vendor_error;
    uint32_t qpn;
};

struct srq_record {
    struct object object;
    uint64_t real_post;
    struct work_queue recvs;
    struct hardware_ring hardware;
    uint32_t cq; // on which its QPs' receives complete, or UINT32_MAX for several
};

struct qp_record {
    struct object object;
    uint64_t number_key; // finds it from a completion
    uint64_t real_post_send;
    uint64_t real_post_recv;
    uint64_t recv_queue; // the address of `recvs`, or of its SRQ's
    struct work_queue sends;
    struct work_queue recvs;
    uint16_t signal_all; // REQUEST_SIGNALLED or 0
    uint8_t extended;
    uint8_t type;
    uint32_t qpn;
    uint32_t peer_qpn;
    uint32_t first_psn;
    uint32_t send_cq;
    uint32_t recv_cq;
    uint32_t srq;
    uint32_t mask; // every ibv_qp_attr_mask bit that was set since the last reset
    uint8_t peer_gid[16];
    uint16_t peer_lid;
    uint8_t global;
    uint8_t gid_index;
    uint8_t state;
    uint8_t port;
    uint8_t rnr_retry;
    uint8_t retries;
    uint8_t timeout;
    struct failure failure;
    struct hardware_ring hardware; // of the sends
    uint32_t hardware_recvs;       // the size of its own receive ring
};

enum step_kind { STEP_POLL = 1, STEP_ARM, STEP_EVENT };

struct cq_step {
    uint64_t site;
    uint64_t outer_site; // a guess at the caller's caller, for when `site` is in verbs.h
    uint64_t at;
    int32_t tid;
    uint32_t kind;
};

enum arm_state { ARMED_NOT, ARMED_ALL, ARMED_SOLICITED };

struct cq_record {
    struct object object;
    uint64_t real_poll;
    uint64_t number_base; // with a QP's number, its number_key
    uint64_t last_poll;
    uint64_t completions;
    uint8_t last_step;
    uint8_t undrained; // the latest poll got all that it asked for
    uint8_t armed;
    uint8_t peekable;
    uint32_t size;
    int32_t channel;  // -1 without one
    uint32_t unacked; // the acks that libibverbs still expects
    uint64_t real_arm;
    uint64_t arms;
    uint64_t events_taken;
    uint64_t events_acked;
    uint64_t errors;
    uint64_t step_count;
    struct cq_step last_event;
    struct cq_step steps[RECENT_STEPS];
    struct failure first_failure;
    struct failure failures[RECENT_FAILURES];
    struct hardware_ring hardware;
    uint64_t ucx_interface; // that made it, and has its consumer index
    int32_t maker;          // the thread that made it, until that has opened an interface
};

struct mr_record {
    struct object object;
    uint64_t address;
    uint64_t length;
    uint32_t access;
    uint32_t lkey;
    uint32_t rkey;
    uint32_t umem; // DEVX's number for it, or 0
};

enum id_state {
    ID_IDLE,
    ID_BOUND,
    ID_LISTENING,
    ID_RESOLVING_ADDRESS,
    ID_ADDRESS_RESOLVED,
    ID_RESOLVING_ROUTE,
    ID_ROUTE_RESOLVED,
    ID_CONNECTING,
    ID_REQUESTED,
    ID_ACCEPTING,
    ID_CONNECTED,
    ID_DISCONNECTING,
    ID_DISCONNECTED,
    ID_REJECTED,
    ID_FAILED,
};

struct id_record {
    struct object object;
    uint8_t local[48]; // the start of a sockaddr
    uint8_t peer[48];
    uint32_t qpn;
    uint8_t state;
    uint8_t last_event; // from 1
};

enum event_source { SOURCE_CM, SOURCE_ASYNC, SOURCE_COMPLETION };

// An event that the program has yet to ack. A CQ's own completion events are counted in its record.
struct event_record {
    struct object object;
    uint64_t handle; // what the ack will name: a CM event, or else the object
    uint32_t target; // the id of the object that it blocks
    // The program's acks that must not reach the library, which had them from the probe or expects
    // none. Such an event blocks nothing.
    uint32_t acks_to_drop;
    int32_t tid;
    uint8_t target_kind;
    uint8_t source;
    uint8_t type;
};

enum call_kind {
    CALL_GET_CQ_EVENT = 1,
    CALL_GET_ASYNC_EVENT,
    CALL_GET_CM_EVENT,
    CALL_DESTROY_QP,
    CALL_DESTROY_SRQ,
    CALL_DESTROY_CQ,
    CALL_DESTROY_ID,
    CALL_REGISTER,
};

struct registration {
    uint64_t address;
    uint64_t length;
    uint64_t attempts; // that failed
    uint64_t last;
    uint64_t completions; // that the process had polled by then
    uint32_t access;
    int32_t error;
    uint8_t device;
    uint8_t held;
    uint8_t superseded;
};

// A call that can block, or a registration that failed.
struct blocking_call {
    int32_t tid;   // claims the slot
    uint32_t kind; // set last
    uint64_t site;
    uint64_t since;
    uint32_t target; // an object's id, or a channel's descriptor
    struct registration registration;
};

struct verbs_summary {
    uint64_t nothing;             // the key that an empty place in the index points at
    uint64_t removed;             // the same for a place that was used
    uint64_t completions;         // on CQs that are gone or untracked
    uint64_t changed[KIND_COUNT]; // when an object was last made, modified or destroyed
    uint64_t last_registered;
    uint64_t failed_registration_count; // entries ever put in `failed_registrations`
    uint64_t failed_attempts;
    uint32_t used[KIND_COUNT];      // the slots that were ever taken
    uint32_t untracked[KIND_COUNT]; // the live objects that found no slot
    uint32_t used_calls;
    uint32_t untracked_calls;
    char devices[MAX_DEVICES][64];
    struct blocking_call failed_registrations[RECENT_FAILED_REGISTRATIONS];
};

struct verbs_tables {
    struct verbs_summary summary;
    struct blocking_call calls[MAX_CALLS];
    struct event_record events[MAX_EVENTS];
    struct srq_record srqs[MAX_SRQS];
    struct cq_record cqs[MAX_CQS];
    struct qp_record qps[MAX_QPS];
    struct mr_record mrs[MAX_MRS];
    struct id_record ids[MAX_IDS];
    struct work_request requests[MAX_REQUESTS];
};

#include "codec/foreign/pickle.h"

#define MAX_MEMORY (128 * MIB)
#define UNBALANCED "the pickle takes more from its stack than is there"

enum { OP_STOP = '.', TO_MARK = UINT8_MAX };

/* What the stack and the memo are lists of. */
struct slot {
    struct pickled *object;
};

struct machine {
    struct cursor in;
    struct arena *arena;
    uint64_t allocated;
    struct bytes stack, memo;
    struct bytes marks; /* size_t: heights of the stack. */
    uint64_t memoized;
};

struct opcode {
    int (*run)(struct machine *, const struct opcode *, struct error *);
    uint8_t kind; /* Of the object that it makes, or adds to. */
    uint8_t size; /* Of the number after it, or how many objects it takes. */
};

static void machine_free(struct machine *m)
{
    bytes_free(&m->stack);
    bytes_free(&m->memo);
    bytes_free(&m->marks);
}

static int check_memory(const struct machine *m, uint64_t more, struct error *err)
{
    REQUIRE(m->allocated + m->stack.size + m->memo.size + m->marks.size + more <= MAX_MEMORY, err,
            "the pickle's objects take more than the limit of 128 MiB");
    return 0;
}

/* All sizes are multiples of 8, which keeps the arena aligned. */
static void *allocate(struct machine *m, size_t size)
{
    m->allocated += size;
    return arena_take(m->arena, size);
}

static int push(struct machine *m, struct pickled *object, struct error *err)
{
    struct slot slot = {object};
    LIST_ADD(&m->stack, slot);
    return bytes_check(&m->stack, err);
}

static int push_new(struct machine *m, struct pickled object, struct error *err)
{
    struct pickled *copy = allocate(m, sizeof object);
    if (!copy)
        return fail_memory(err);
    *copy = object;
    return push(m, copy, err);
}

static size_t height(const struct machine *m)
{
    return LIST_COUNT(struct slot, &m->stack);
}

static size_t last_mark(const struct machine *m)
{
    return m->marks.size ? LIST_ITEMS(size_t, &m->marks)[LIST_COUNT(size_t, &m->marks) - 1] : 0;
}

static int top(const struct machine *m, struct pickled **out, struct error *err)
{
    REQUIRE(height(m) > last_mark(m), err, UNBALANCED);
    *out = LIST_ITEMS(struct slot, &m->stack)[height(m) - 1].object;
    return 0;
}

/* The objects stay above the stack, where add_popped() finds them. */
static int pop(struct machine *m, size_t size, size_t *count, struct error *err)
{
    *count = size == TO_MARK ? height(m) - last_mark(m) : size;
    REQUIRE(size == TO_MARK ? m->marks.size : size <= height(m) - last_mark(m), err, UNBALANCED);
    m->marks.size -= size == TO_MARK ? sizeof(size_t) : 0;
    m->stack.size -= *count * sizeof(struct slot);
    return 0;
}

static int add_popped(struct machine *m, size_t count, struct pickled *to, struct error *err)
{
    REQUIRE(to->kind != PICKLE_DICT || count % 2 == 0, err, "the pickle has a key without a value");
    TRY(check_memory(m, count * sizeof(struct pickle_item), err));
    for (size_t i = 0; i < count; i++) {
        struct pickle_item *item = allocate(m, sizeof *item);
        if (!item)
            return fail_memory(err);
        *item =
            (struct pickle_item){LIST_ITEMS(struct slot, &m->stack)[height(m) + i].object, NULL};
        *(to->count++ ? &to->last->next : &to->first) = item;
        to->last = item;
    }
    return 0;
}

static int skip(struct machine *m, const struct opcode *op, struct error *err)
{
    (void)err;
    cursor_take(&m->in, op->size);
    return 0;
}

static int mark(struct machine *m, const struct opcode *op, struct error *err)
{
    size_t now = height(m);
    (void)op;
    LIST_ADD(&m->marks, now);
    return bytes_check(&m->marks, err);
}

static int drop(struct machine *m, const struct opcode *op, struct error *err)
{
    return pop(m, op->size, &(size_t){0}, err);
}

static int constant(struct machine *m, const struct opcode *op, struct error *err)
{
    return push_new(m, (struct pickled){op->kind, .bits = op->size}, err);
}

/* Of the integers only the one of four bytes has a sign. A float is big-endian. */
static int number(struct machine *m, const struct opcode *op, struct error *err)
{
    uint64_t bits = cursor_number(&m->in, op->size);
    if (op->size > 2)
        bits = op->size == 4 ? (uint64_t)(int32_t)bits : __builtin_bswap64(bits);
    return push_new(m, (struct pickled){op->kind, .bits = bits}, err);
}

static int long_integer(struct machine *m, const struct opcode *op, struct error *err)
{
    struct span digits = cursor_counted(&m->in, op->size);
    struct pickled value = {PICKLE_HUGE, .bits = 0};
    if (digits.size <= 8 || (digits.size == 9 && !digits.data[8])) {
        uint64_t sign = digits.size && digits.size < 8 ? (uint64_t)1 << (8 * digits.size - 1) : 0;
        value.bits =
            digits.size ? (load_le(digits.data, min_u64(digits.size, 8)) ^ sign) - sign : 0;
        value.kind = digits.size == 9 && value.bits >> 63 ? PICKLE_UNSIGNED : PICKLE_INTEGER;
    }
    return push_new(m, value, err);
}

static int text(struct machine *m, const struct opcode *op, struct error *err)
{
    return push_new(m, (struct pickled){op->kind, .text = cursor_counted(&m->in, op->size)}, err);
}

static int collect(struct machine *m, const struct opcode *op, struct error *err)
{
    struct pickled object = {op->kind, .first = NULL};
    size_t count;
    TRY(pop(m, op->size, &count, err));
    TRY(add_popped(m, count, &object, err));
    return push_new(m, object, err);
}

static int extend(struct machine *m, const struct opcode *op, struct error *err)
{
    struct pickled *object;
    size_t count;
    TRY(pop(m, op->size, &count, err));
    TRY(top(m, &object, err));
    REQUIRE(object->kind == op->kind || object->kind >= PICKLE_CALL, err,
            "the pickle adds items to something that has none");
    return add_popped(m, count, object, err);
}

static int global(struct machine *m, const struct opcode *op, struct error *err)
{
    for (int line = 0; line < 2; line++)
        TRY(push_new(m, (struct pickled){PICKLE_STRING, .text = span_split(&m->in.rest, '\n')},
                     err));
    return collect(m, op, err);
}

static int build(struct machine *m, const struct opcode *op, struct error *err)
{
    struct pickled *object;
    TRY(drop(m, op, err));
    TRY(top(m, &object, err));
    object->has_state = true;
    return 0;
}

static int put(struct machine *m, const struct opcode *op, struct error *err)
{
    uint64_t key = op->size ? cursor_number(&m->in, op->size) : m->memoized;
    size_t needed = (key + 1) * sizeof(struct slot);
    if (needed > m->memo.size) {
        TRY(check_memory(m, needed - m->memo.size, err));
        bytes_fill(&m->memo, 0, needed - m->memo.size);
    }
    TRY(bytes_check(&m->memo, err));
    struct slot *slot = LIST_ITEMS(struct slot, &m->memo) + key;
    m->memoized += !slot->object;
    return top(m, &slot->object, err);
}

static int get(struct machine *m, const struct opcode *op, struct error *err)
{
    uint64_t key = cursor_number(&m->in, op->size);
    struct slot *memo = LIST_ITEMS(struct slot, &m->memo);
    REQUIRE(key < LIST_COUNT(struct slot, &m->memo) && memo[key].object, err,
            "the pickle refers to an object that it has not made");
    return push(m, memo[key].object, err);
}

/* All that Python writes in these protocols, but for registered extensions and outside buffers. */
static const struct opcode opcodes[UINT8_MAX + 1] = {
    [0x80] = {skip, 0, 1},                    /* PROTO */
    [0x95] = {skip, 0, 8},                    /* FRAME */
    ['('] = {mark, 0, 0},                     /* MARK */
    ['0'] = {drop, 0, 1},                     /* POP */
    ['1'] = {drop, 0, TO_MARK},               /* POP_MARK */
    ['N'] = {constant, PICKLE_NONE, 0},       /* NONE */
    [0x88] = {constant, PICKLE_BOOL, 1},      /* NEWTRUE */
    [0x89] = {constant, PICKLE_BOOL, 0},      /* NEWFALSE */
    ['K'] = {number, PICKLE_INTEGER, 1},      /* BININT1 */
    ['M'] = {number, PICKLE_INTEGER, 2},      /* BININT2 */
    ['J'] = {number, PICKLE_INTEGER, 4},      /* BININT */
    ['G'] = {number, PICKLE_FLOAT, 8},        /* BINFLOAT */
    [0x8A] = {long_integer, 0, 1},            /* LONG1 */
    [0x8B] = {long_integer, 0, 4},            /* LONG4 */
    [0x8C] = {text, PICKLE_STRING, 1},        /* SHORT_BINUNICODE */
    ['X'] = {text, PICKLE_STRING, 4},         /* BINUNICODE */
    [0x8D] = {text, PICKLE_STRING, 8},        /* BINUNICODE8 */
    ['U'] = {text, PICKLE_STRING, 1},         /* SHORT_BINSTRING */
    ['T'] = {text, PICKLE_STRING, 4},         /* BINSTRING */
    ['C'] = {text, PICKLE_BYTES, 1},          /* SHORT_BINBYTES */
    ['B'] = {text, PICKLE_BYTES, 4},          /* BINBYTES */
    [0x8E] = {text, PICKLE_BYTES, 8},         /* BINBYTES8 */
    [0x96] = {text, PICKLE_BYTES, 8},         /* BYTEARRAY8 */
    [')'] = {collect, PICKLE_TUPLE, 0},       /* EMPTY_TUPLE */
    [0x85] = {collect, PICKLE_TUPLE, 1},      /* TUPLE1 */
    [0x86] = {collect, PICKLE_TUPLE, 2},      /* TUPLE2 */
    [0x87] = {collect, PICKLE_TUPLE, 3},      /* TUPLE3 */
    ['t'] = {collect, PICKLE_TUPLE, TO_MARK}, /* TUPLE */
    [']'] = {collect, PICKLE_LIST, 0},        /* EMPTY_LIST */
    ['a'] = {extend, PICKLE_LIST, 1},         /* APPEND */
    ['e'] = {extend, PICKLE_LIST, TO_MARK},   /* APPENDS */
    ['}'] = {collect, PICKLE_DICT, 0},        /* EMPTY_DICT */
    ['s'] = {extend, PICKLE_DICT, 2},         /* SETITEM */
    ['u'] = {extend, PICKLE_DICT, TO_MARK},   /* SETITEMS */
    [0x8F] = {collect, PICKLE_SET, 0},        /* EMPTY_SET */
    [0x90] = {extend, PICKLE_SET, TO_MARK},   /* ADDITEMS */
    [0x91] = {collect, PICKLE_SET, TO_MARK},  /* FROZENSET */
    ['c'] = {global, PICKLE_GLOBAL, 2},       /* GLOBAL */
    [0x93] = {collect, PICKLE_GLOBAL, 2},     /* STACK_GLOBAL */
    ['R'] = {collect, PICKLE_CALL, 2},        /* REDUCE */
    [0x81] = {collect, PICKLE_INSTANCE, 2},   /* NEWOBJ */
    [0x92] = {collect, PICKLE_INSTANCE, 3},   /* NEWOBJ_EX */
    ['b'] = {build, 0, 1},                    /* BUILD */
    ['Q'] = {collect, PICKLE_PERSISTENT, 1},  /* BINPERSID */
    [0x94] = {put, 0, 0},                     /* MEMOIZE */
    ['q'] = {put, 0, 1},                      /* BINPUT */
    ['r'] = {put, 0, 4},                      /* LONG_BINPUT */
    ['h'] = {get, 0, 1},                      /* BINGET */
    ['j'] = {get, 0, 4},                      /* LONG_BINGET */
};

int pickle_read(struct span pickle, struct arena *arena, struct pickled **out, struct error *err)
{
    __attribute__((cleanup(machine_free))) struct machine m = {{pickle, false}, .arena = arena};
    for (uint16_t steps = 0;; steps++) {
        unsigned code = (unsigned)cursor_number(&m.in, 1);
        REQUIRE(!m.in.overrun, err, "the pickle is cut short");
        if (code == OP_STOP)
            return top(&m, out, err);
        REQUIRE(opcodes[code].run, err,
                "the pickle has the opcode 0x%02X; only protocols 2 to 5 are read", code);
        if (!steps)
            TRY(interrupt_check(err));
        TRY(opcodes[code].run(&m, &opcodes[code], err));
        TRY(check_memory(&m, 0, err));
    }
}

const struct pickled *pickled_item(const struct pickled *object, uint32_t position)
{
    static const struct pickled none = {.kind = PICKLE_NONE};
    if (position >= object->count)
        return &none;
    const struct pickle_item *item = object->first;
    while (position--)
        item = item->next;
    return item->value;
}

bool pickled_is_string(const struct pickled *object, const char *text)
{
    return object->kind == PICKLE_STRING && span_is(object->text, text);
}

struct span pickled_global(const struct pickled *object, const char *module)
{
    const struct pickled *name = pickled_item(object, 1);
    return object->kind == PICKLE_GLOBAL && pickled_is_string(pickled_item(object, 0), module) &&
                   name->kind == PICKLE_STRING
               ? name->text
               : span_of("");
}

bool pickled_is_call(const struct pickled *object, const char *module, const char *name)
{
    return object->kind == PICKLE_CALL &&
           span_is(pickled_global(pickled_item(object, 0), module), name);
}

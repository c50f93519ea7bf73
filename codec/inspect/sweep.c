#include "codec/inspect/sweep.h"

#include "codec/base/parallel.h"

enum { ROUND_PIECES = 4096 };

struct piece {
    void *subject;
    uint64_t first;
    size_t count;
    uint64_t size;
};

/* As many pieces as are worked on before their results are joined. */
struct round {
    const struct sweep *sweep;
    struct piece *pieces;
    uint8_t *results;
    size_t count;
    struct progress *progress;
    pthread_mutex_t mutex; /* For `progress`. */
};

static int work_on(void *context, size_t number, struct error *err)
{
    struct round *round = context;
    const struct piece *piece = &round->pieces[number];
    void *result = round->results + number * round->sweep->result_size;
    memset(result, 0, round->sweep->result_size);
    TRY(round->sweep->work(piece->subject, piece->first, piece->count, result, err));
    if (round->progress->verb) {
        LOCK(&round->mutex);
        progress_add(round->progress, piece->size);
    }
    return 0;
}

static int finish_round(struct round *round, struct error *err)
{
    const struct sweep *sweep = round->sweep;
    TRY(parallel_for(round->count, processor_count(), work_on, round, err));
    for (size_t i = 0; i < round->count; i++)
        sweep->join(round->pieces[i].subject, round->results + i * sweep->result_size);
    round->count = 0;
    return 0;
}

int sweep_run(const struct sweep *sweep, void *subjects, size_t count, struct progress *progress,
              struct error *err)
{
    AUTO(free) struct piece *pieces = NULL;
    AUTO(free) uint8_t *results = NULL;
    NEW_RAW(pieces, ROUND_PIECES, err);
    NEW_RAW(results, ROUND_PIECES * sweep->result_size, err);
    struct round round = {sweep, pieces, results, 0, progress, PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < count; i++) {
        void *subject = (uint8_t *)subjects + i * sweep->subject_size;
        uint64_t size;
        uint64_t elements = sweep->measure(subject, &size);
        for (uint64_t first = 0; first < elements; first += PIECE_ELEMENTS) {
            size_t length = min_u64(elements - first, PIECE_ELEMENTS);
            pieces[round.count++] = (struct piece){subject, first, length,
                                                   (uint64_t)((uint128)size * length / elements)};
            if (round.count == ROUND_PIECES)
                TRY(finish_round(&round, err));
        }
    }
    return finish_round(&round, err);
}

#include "codec/cache/pace.h"

#include <math.h>

#define SMALLEST_WINDOW (16 * MIB) /* It also serves for what comes from the disk. */
#define FEWEST_CONNECTIONS 4
#define DELAYS_IN_A_REQUEST 6
#define SHORTEST_DELAY 0.0005 /* Each request also costs work at both ends. */
#define MOST_IN_FLIGHT 2.0    /* Seconds of the link's time, which an urgent read has to share. */
#define SPEED_HALF_LIFE 0.5
#define BEST_HALF_LIFE 10.0
#define FORGOTTEN_AFTER 60.0

void pace_note(struct pace *pace, const struct transfer *transfer)
{
    double duration = fmax(transfer->ended - transfer->began, 1e-6);
    double delay = fmax(transfer->answered - transfer->began, SHORTEST_DELAY);
    double age = fmax(transfer->ended - pace->noted_at, 0);
    pace->speed = fmax((pace->delivered - transfer->delivered_before) / duration,
                       pace->speed * exp2(-age / SPEED_HALF_LIFE));
    pace->best = fmax(transfer->size / duration, pace->best * exp2(-age / BEST_HALF_LIFE));
    pace->delay = pace->noted_at > 0 && age < FORGOTTEN_AFTER ? fmin(delay, pace->delay) : delay;
    pace->noted_at = transfer->ended;
}

static uint64_t clamp(double value, uint64_t lowest, uint64_t highest)
{
    return (uint64_t)fmin(fmax(value, (double)lowest), (double)highest);
}

struct stride pace_stride(const struct pace *pace, unsigned most_connections)
{
    if (pace->noted_at == 0)
        return DISK_STRIDE;
    double filling = 2 * pace->speed / pace->best + 1;
    double bearable = pace->speed * MOST_IN_FLIGHT / (double)MIB;
    uint64_t connections = clamp(fmin(filling, bearable), FEWEST_CONNECTIONS, most_connections);
    double mebibytes =
        fmin(DELAYS_IN_A_REQUEST * pace->delay * pace->best / (double)MIB + 0.5,
             fmin(bearable, (double)CACHE_WINDOW / (double)MIB) / (double)connections);
    uint64_t batch = MIB * clamp(mebibytes, 1, LONGEST_RUN);
    return (struct stride){
        clamp((double)((connections + 1) * batch), SMALLEST_WINDOW, CACHE_WINDOW), batch,
        (unsigned)connections};
}

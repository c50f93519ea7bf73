/* What the transforms have done and left undone, for the user. */
#pragma once

#include "codec/transform/quantizer.h"
#include "codec/transform/recipe.h"

enum remark {
    LEFT_WITHOUT_VALUES,
    LEFT_SPARSE,
    LEFT_NO_BLOCKS,
    LEFT_TOO_SHORT,
    LEFT_TOO_DEEP,
    DEQUANTIZED,
    REMARKS,
};

struct outcome {
    uint64_t cast, sharded;
    struct bytes quantized;           /* struct quantized *. */
    uint64_t size_before, size_after; /* Of those. */
    struct {
        uint64_t count;
        uint32_t first, last;
    } remarks[REMARKS];
};

void outcome_free(struct outcome *outcome);
/* Items come in order, and each counts once. */
void outcome_remark(struct outcome *outcome, enum remark remark, uint32_t item);
/* The one tally for an item of the input, with all its members. */
int outcome_tally(struct outcome *outcome, uint32_t item, struct loss_tally **out,
                  struct error *err);
/* Adds to the totals if the item is the latest with a tally. */
void outcome_note_sizes(struct outcome *outcome, uint32_t item, uint64_t before, uint64_t after);
/* Appends lines. The error is known once all buffers have been read. */
void outcome_tell(const struct outcome *outcome, struct recipe recipe, const struct volume *input,
                  struct bytes *notes);
